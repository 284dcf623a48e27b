"""The speed benchmark's jobs: a relest command each, and the baselines that it is timed against."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    """One process: Python with `code` if that is set, or else relest with `arguments`."""

    name: str
    arguments: str = ""
    code: str = ""
    is_peer: bool = False  # runs in the peers' virtual environment
    stdin: str = ""
    is_slow: bool = False  # timed once


@dataclass(frozen=True)
class Job:
    """`baselines` has pairs (baseline run, maximum ratio of the wall time of `run` to the baseline's)."""

    title: str
    inputs: tuple
    run: Run
    baselines: tuple
    allows_startup: bool = False  # the time of `FROM_COUNTS` is added to the target


def _make_relest_run(arguments, name="relest", stdin=""):
    return Run(name, arguments=arguments, stdin=stdin)


def _make_peer_run(name, code, **run_fields):
    return Run(name, code=code, is_peer=True, **run_fields)


def _make_duckdb_run(source, stdin=""):
    query = f"SELECT y_true, y_pred, count(*) FROM {source} GROUP BY ALL"
    return _make_peer_run("DuckDB", f'import duckdb; duckdb.sql("{query}").fetchall()', stdin=stdin)


CONFINT = "from statsmodels.stats.proportion import proportion_confint as interval\n"
FROM_COUNTS = _make_relest_run("estimate --correct 87 --wrong 13", "`estimate` from counts")

PANDAS = _make_peer_run(
    "pandas, statsmodels",
    f"""import pandas as pd; {CONFINT}
d = pd.read_csv('10m.csv', usecols=['y_true', 'y_pred'], dtype='category')
interval((d.y_true != d.y_pred).sum(), len(d), method='beta')""",
)
POLARS = _make_peer_run(
    "Polars, SciPy",
    """import polars as pl; from scipy.stats import binomtest
wrong = (pl.col('y_true') != pl.col('y_pred')).sum()
binomtest(*pl.scan_csv('10m.csv').select(wrong, pl.len()).collect().row(0)).proportion_ci()""",
)
SKLEARN = _make_peer_run(
    "pandas, scikit-learn, statsmodels",
    f"""import pandas as pd; from sklearn.metrics import confusion_matrix; {CONFINT}
d = pd.read_csv('10m.csv'); m = confusion_matrix(d.y_true, d.y_pred)
for axis in (0, 1): interval(m.diagonal(), m.sum(axis), method='beta')""",
    is_slow=True,
)
PROB_CONF_MAT = _make_peer_run(
    "prob-conf-mat",
    """import pandas as pd, prob_conf_mat as pcm
d = pd.read_csv('5k_100.csv'); study = pcm.Study(seed=0, num_samples=10000, ci_probability=0.95)
study.add_experiment('m/t', confusion_matrix=pd.crosstab(d.y_true, d.y_pred).to_numpy(),
                     prevalence_prior=1, confusion_prior=0.01)
for metric in ('acc', 'f1@macro'):
    study.add_metric(metric)
for metric in ('acc', 'f1@macro'):
    study.report_metric_summaries(metric=metric)""",
    is_slow=True,
)
JOIN = _make_peer_run(
    "DuckDB join",
    """import duckdb; duckdb.sql(\"\"\"SELECT a.y_true, a.y_pred, b.y_pred, count(*)
FROM '5m_a.csv' a JOIN '5m_b.csv' b USING (id) GROUP BY ALL\"\"\").fetchall()""",
)
SLICELINE = _make_peer_run(  # the same candidates' depth and minimum size; it has no ranges, only bins
    "sliceline",
    """import pandas as pd; from sliceline import Slicefinder
d = pd.read_csv('features_100k.csv'); x = d.drop(columns=['id', 'correct'])
for name in x.select_dtypes('number'):
    x[name] = pd.qcut(x[name], [0, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 1]).astype(str)
Slicefinder(alpha=0.95, k=5, max_l=2, min_sup=10, verbose=False).fit(x, 1 - d.correct)""",
    is_slow=True,
)
FAIRLEARN = _make_peer_run(
    "Fairlearn, 100 resamples",
    """import pandas as pd; from fairlearn.metrics import MetricFrame, mean_prediction
d = pd.read_csv('features_100k.csv')
MetricFrame(metrics=mean_prediction, y_true=d.correct, y_pred=d.correct, sensitive_features=d.x4,
            n_boot=100, ci_quantiles=[0.025, 0.975], random_state=0).difference_ci()""",
    is_slow=True,
)
ARRAYS = """import numpy as np; rng = np.random.default_rng(0); t = rng.integers(10, size=10**7)
p = np.where(rng.random(10**7) < 0.2, rng.integers(10, size=10**7), t)
"""


def _make_format_job(title, name, source, arguments="", stdin=""):
    run = _make_relest_run(f"estimate {arguments or name}", stdin=stdin)
    return Job(
        f"`estimate`, 10M rows, {title}", (name,), run, ((_make_duckdb_run(source, stdin), 1.25),), True
    )


PEER_JOBS = [
    Job(
        "`estimate` from counts",
        (),
        FROM_COUNTS,
        ((_make_peer_run("statsmodels", CONFINT + "interval(13, 100)"), 1 / 3.5),),
    ),
    Job(
        "`estimate`, 10M-row CSV",
        ("10m.csv",),
        _make_relest_run("estimate 10m.csv"),
        ((PANDAS, 1 / 2), (_make_duckdb_run("'10m.csv'"), 1.25), (POLARS, 1 / 1.3)),
    ),
    Job(
        "`slices`, 100,000 rows, 10 columns",
        ("features_100k.csv",),
        _make_relest_run("slices features_100k.csv"),
        ((SLICELINE, 1 / 5),),
    ),
    Job(
        "a gap between 7 groups, 100,000 rows",
        ("features_100k.csv",),
        _make_relest_run("metrics features_100k.csv --by x4"),
        ((FAIRLEARN, 1 / 5),),
    ),
    Job("`metrics`, 10M-row CSV", ("10m.csv",), _make_relest_run("metrics 10m.csv"), ((SKLEARN, 1 / 50),)),
    Job(
        "`metrics`, 100 classes, 5,000 rows",
        ("5k_100.csv",),
        _make_relest_run("metrics 5k_100.csv"),
        ((PROB_CONF_MAT, 1 / 15),),
    ),
    Job(
        "`metrics`, 10M rows, 1,000 classes",
        ("10m_1000.csv",),
        _make_relest_run("metrics 10m_1000.csv"),
        ((_make_duckdb_run("'10m_1000.csv'"), 1.5),),
    ),
    Job(
        "`compare`, two 5M-row files",
        ("5m_a.csv", "5m_b.csv"),
        _make_relest_run("compare 5m_a.csv 5m_b.csv"),
        ((JOIN, 1.25),),
    ),
    _make_format_job("gzip", "10m.csv.gz", "'10m.csv.gz'"),
    _make_format_job(
        "stdin",
        "10m.csv",
        "read_csv('/dev/stdin', header = true, auto_detect = false, "
        "columns = {id: 'BIGINT', y_true: 'VARCHAR', y_pred: 'VARCHAR', score: 'DOUBLE'})",
        "-",
        "10m.csv",
    ),
    _make_format_job("Parquet", "10m.parquet", "'10m.parquet'"),
    _make_format_job("JSONL", "10m.jsonl", "'10m.jsonl'"),
    _make_format_job("1,000 shards", "shards", "'shards/*.csv'", "shards/*.csv"),
    Job(
        "`relest.metrics`, 10M labels in NumPy",
        (),
        Run("relest", code=ARRAYS + "import relest; relest.metrics(t, p)"),
        (
            (
                _make_peer_run(
                    "scikit-learn", ARRAYS + "from sklearn.metrics import classification_report as r; r(t, p)"
                ),
                1 / 5,
            ),
        ),
    ),
]


def _make_pandas_job(title, name, arguments, peer_name, code, target_ratio):
    return Job(
        title,
        (name,),
        _make_relest_run(arguments),
        ((_make_peer_run(peer_name, f"import pandas as pd\n{code}"), target_ratio),),
    )


_NORMAL = "from scipy.stats import norm; norm.interval(0.95, {0}, {1})"
_LOOP = """import numpy as np; rng = np.random.default_rng(0); t = rng.integers(10, size=1000)
p = np.where(rng.random(1000) < 0.2, rng.integers(10, size=1000), t)
{}
for _ in range(1000): report(t, p)"""
_SCORES = "from sklearn import metrics; d = pd.read_csv('scores_10m.csv', usecols=['y_true', 'score'])\n"

PEER_JOBS += [
    _make_pandas_job(
        "`estimate --cluster`, 4M rows in a million clusters",
        "clusters_1m.csv",
        "estimate clusters_1m.csv --cluster person",
        "pandas, a normal interval",
        """d = pd.read_csv('clusters_1m.csv', usecols=['y_true', 'y_pred', 'person'],
                dtype={'y_true': 'category', 'y_pred': 'category'})
g = (d.y_true != d.y_pred).groupby(d.person).agg(['sum', 'size']); p = g['sum'].sum() / len(d)
"""
        + _NORMAL.format("p", "((g['sum'] - p * g['size']) ** 2).sum() ** 0.5 / len(d)"),
        1 / 1.5,
    ),
    _make_pandas_job(
        "`compare --model`, 50 models on 100,000 items",
        "models_long.csv",
        "compare models_long.csv --model model",
        "pandas, a matrix product",
        """from scipy.stats import binom
w = pd.read_csv('models_long.csv').pivot(index='id', columns='model', values='correct').to_numpy(float)
only = w.T @ (1 - w); binom.cdf(only, only + only.T, 0.5)""",
        1 / 2,
    ),
    Job(
        "`relest.metrics`, 1,000 calls on 1,000 labels",
        (),
        Run("relest", code=_LOOP.format("from relest import metrics as report")),
        (
            (
                _make_peer_run(
                    "scikit-learn",
                    _LOOP.format("from sklearn.metrics import classification_report as report"),
                ),
                2,
            ),
        ),
    ),
    _make_pandas_job(
        "`metrics --score`, 10M-row CSV",
        "scores_10m.csv",
        "metrics scores_10m.csv --score score",
        "pandas, `roc_auc_score`",
        _SCORES + "metrics.roc_auc_score(d.y_true, d.score)",
        1 / 3,
    ),
    _make_pandas_job(
        "`threshold`, 10M-row CSV",
        "scores_10m.csv",
        "threshold scores_10m.csv --score score --require precision>=0.6",
        "pandas, `precision_recall_curve`",
        _SCORES + "metrics.precision_recall_curve(d.y_true, d.score)",
        1 / 2,
    ),
    _make_pandas_job(
        "`compare --score`, 1M items",
        "scores_1m.csv",
        "compare scores_1m.csv --score score --score other",
        "pandas, DeLong by ranks",
        """from scipy.stats import rankdata as rank
d = pd.read_csv('scores_1m.csv'); y = d.y_true.to_numpy(bool); ranks = rank(d.score), rank(d.other)
gap = [(ranks[1][c] - rank(d.other[c]) - ranks[0][c] + rank(d.score[c])) / (~c).sum() for c in (y, ~y)]
"""
        + _NORMAL.format("gap[0].mean()", "sum(g.var() / len(g) for g in gap) ** 0.5"),
        1 / 2,
    ),
    _make_pandas_job(
        "`pass@5`, 200,000 questions of 10 trials",
        "trials_2m.csv",
        "metrics trials_2m.csv --cluster id --metric pass@5",
        "pandas, a normal interval",
        """from scipy.special import comb
g = pd.read_csv('trials_2m.csv').groupby('id').correct.agg(['sum', 'size'])
v = 1 - comb(g['size'] - g['sum'], 5) / comb(g['size'], 5)
"""
        + _NORMAL.format("v.mean()", "v.std() / len(v) ** 0.5"),
        1 / 2,
    ),
    _make_pandas_job(
        "`estimate --judge`, 5M rows",
        "judged_5m.csv",
        "estimate judged_5m.csv --judge judge",
        "pandas, a normal interval",
        """g = pd.read_csv('judged_5m.csv').groupby('judge').correct.agg(['mean', 'sem', 'size'])
w = g['size'] / g['size'].sum()
"""
        + _NORMAL.format("w @ g['mean']", "(w**2 @ g['sem'] ** 2) ** 0.5"),
        1 / 2,
    ),
    _make_pandas_job(
        "`estimate`, a JSON document of 500,000 records",
        "500k.json",
        "estimate 500k.json",
        "pandas, statsmodels",
        CONFINT
        + """import json; d = pd.DataFrame(json.load(open('500k.json'))['results'])
interval((d.y_true != d.y_pred).sum(), len(d), method='beta')""",
        1 / 2,
    ),
    Job(
        "`estimate`, an Inspect log of 50,000 samples",
        ("50k.eval",),
        _make_relest_run("estimate 50k.eval"),
        (
            (
                _make_peer_run(
                    "`read_eval_log`",
                    "from inspect_ai.log import read_eval_log as r; r('50k.eval')",
                    is_slow=True,
                ),
                1 / 2,
            ),
        ),
    ),
]


def _make_counts_job(title, arguments):
    return Job(title, (), _make_relest_run(arguments), ((FROM_COUNTS, 3),))


def _make_scaling_job(title, large_input, small_input, arguments):
    small_run = _make_relest_run(arguments.format(small_input), "1/10 of the input")
    return Job(
        title, (large_input, small_input), _make_relest_run(arguments.format(large_input)), ((small_run, 11),)
    )


_REGIONS = " ".join(f"--counts {','.join(str(k * k % 97) for k in range(20_000))}" for _ in range(5))
_BILLION = "--wrong 12345678 --total 1000000000"
_MODELS = " ".join(f"--outcome m{model}" for model in range(50))

INTERNAL_JOBS = [
    _make_counts_job("formula loss", "estimate --correct 87 --wrong 13 --loss abs(p-q)**1.5"),
    _make_counts_job("100,000 regions", f"estimate {_REGIONS}"),
    _make_counts_job("Blaker at n = 10^9", f"estimate {_BILLION} --interval blaker"),
    _make_counts_job("anytime at n = 10^9", f"estimate {_BILLION} --interval anytime"),
    _make_counts_job("`plan` for an error of 10^-6", "plan --max-error 1e-6 --expected 8e-7"),
    _make_counts_job("`plan --detect`", "plan --detect 0.1% --disagree 5%"),
    _make_counts_job("HTML from counts", "compare-losses --correct 87 --wrong 13 --output report.html"),
    *(
        Job(
            title,
            ("50k_1000.csv",),
            _make_relest_run(arguments),
            ((_make_relest_run("estimate 50k_1000.csv", "`estimate`, same file"), 2),),
        )
        for title, arguments in {
            "`metrics`, 1,000 classes": "metrics 50k_1000.csv",
            "the same as HTML": "metrics 50k_1000.csv --output report.html",
        }.items()
    ),
    Job(
        "`metrics`, 20,000 classes",
        ("1m_20000.csv",),
        _make_relest_run("metrics 1m_20000.csv"),
        ((_make_relest_run("estimate 1m_20000.csv", "`estimate`, same file"), 2),),
    ),
    Job(
        "`metrics --cluster`, a million clusters",
        ("clusters_1m.csv",),
        _make_relest_run("metrics clusters_1m.csv --cluster person"),
        ((_make_relest_run("estimate clusters_1m.csv --cluster person", "`estimate`, same file"), 2),),
    ),
    _make_scaling_job(
        "10,000 slices", "slices_10k.csv", "slices_1k.csv", "metrics {} --by site --metric macro_f1"
    ),
    _make_scaling_job(
        "a million clusters", "clusters_1m.csv", "clusters_100k.csv", "metrics {} --cluster person"
    ),
    _make_scaling_job(
        "50 models, 100,000 items", "models_100k.csv", "models_10k.csv", "compare {} " + _MODELS
    ),
    _make_scaling_job("`slices`, 1M rows", "features_1m.csv", "features_100k.csv", "slices {}"),
    Job(
        "`slices`, 20 columns",
        ("features_100k_20.csv", "features_100k.csv"),
        _make_relest_run("slices features_100k_20.csv"),
        ((_make_relest_run("slices features_100k.csv", "10 columns, with 45 pairs for 190"), 190 / 45),),
    ),
    _make_scaling_job("xlsx, 200,000 rows", "200k.xlsx", "20k.xlsx", "estimate {}"),
    _make_scaling_job("100M-row CSV", "100m.csv", "10m.csv", "estimate {}"),
]
