"""Regenerate the sample predictions: `python sample_data/make.py`. README.md here credits the data."""

import csv
from pathlib import Path

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def write_csv(name, **columns):
    with (Path(__file__).parent / name).open("w", newline="") as stream:
        writer = csv.writer(stream, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def split_indices(data):
    return train_test_split(np.arange(len(data.target)), test_size=0.5, stratify=data.target, random_state=0)


def make_logistic_model():
    return make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))


def write_tumours():
    data = load_breast_cancer()
    train, test = split_indices(data)
    model = make_logistic_model().fit(data.data[train], data.target[train])
    radius = data.data[:, list(data.feature_names).index("mean radius")]
    write_csv(
        "tumours.csv",
        id=test,
        y_true=data.target_names[data.target[test]],
        y_pred=data.target_names[model.predict(data.data[test])],
        score=model.predict_proba(data.data[test])[:, list(data.target_names).index("malignant")].round(4),
        size=np.array(["small", "medium", "large"])[np.digitize(radius[test], [12, 16])],
    )


def write_digits():
    data = load_digits()
    train, test = split_indices(data)
    ink = np.where(data.data.sum(axis=1) < np.median(data.data.sum(axis=1)), "light", "heavy")
    for name, model in {
        "digits_old.csv": make_logistic_model(),
        "digits_new.csv": KNeighborsClassifier(3),
    }.items():
        predicted = model.fit(data.data[train], data.target[train]).predict(data.data[test])
        write_csv(name, id=test, y_true=data.target[test], y_pred=predicted, ink=ink[test])


if __name__ == "__main__":
    write_tumours()
    write_digits()
