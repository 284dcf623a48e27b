#!/bin/sh
# Install a wheel, then the committed tree by its git URL, each into a new environment, and run a smoke test.
set -eu
python=$1 root=$PWD work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$work_directory" .
cd "$work_directory"
cp "$root/sample_data/digits_old.csv" .
sources=$(ls relest-*.whl)
if [ -e "$root/.git" ]; then sources="$sources git+file://$root"; fi
for source in $sources; do
    rm -rf env report.html
    "$python" -m venv env
    env/bin/python -m pip install --quiet --disable-pip-version-check "$source"
    env/bin/relest estimate digits_old.csv --output report.html | grep '33 wrong of 899'
    grep -q '<svg' report.html
    env/bin/python -m relest --version
    env/bin/python -c 'import relest; assert relest.metrics(["a", "b"], ["a", "a"]).wrong == 1'
    test -f env/lib/python*/site-packages/relest/py.typed
done
