"""Weka 3.6, run as a program, as the reference for the learners that follow it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

WEKA_JAR = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))
HAS_WEKA = WEKA_JAR.is_file() and shutil.which("java") is not None
needs_weka = pytest.mark.skipif(not HAS_WEKA, reason="Weka or Java is not installed")

_SELECTION = "weka.attributeSelection"
# The command line's defaults differ from those of Weka's GUI, which these flags restore.
_SUBSET_SIZE = f"{_SELECTION}.SubsetSizeForwardSelection -I -K 50 -T 0 -F 5 -R 3 -E {_SELECTION}"
SEARCHES = {
    "subset-size": f"{_SUBSET_SIZE}.ClassifierSubsetEval -- -B weka.classifiers.functions.SMO -T",
    "subset-size-by-cfs": f"{_SUBSET_SIZE}.CfsSubsetEval",
    "best-first": f"{_SELECTION}.BestFirst -D 1 -N 5",
    "greedy": f"{_SELECTION}.GreedyStepwise",
}


def run_weka(*arguments, java_options=("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")):
    """Weka's output. The default Java options suit short runs, and must not be used for timing."""
    command = ["java", *java_options, "-cp", WEKA_JAR, *arguments]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    if not done.stdout.strip():
        raise RuntimeError(f"Weka printed no result: {done.stderr}")
    return done.stdout


def write_arff(path, X, y):
    labels = ",".join(f"c{label}" for label in range(y.max() + 1))
    with path.open("w") as file:
        file.write("@relation features\n")
        file.writelines(f"@attribute f{column} numeric\n" for column in range(X.shape[1]))
        file.write(f"@attribute class {{{labels}}}\n@data\n")
        for row, label in zip(X, y, strict=True):
            file.write(f"{','.join(map(repr, row.tolist()))},c{label}\n")
    return path


def weka_selection(arff, search, locally_predictive=True, **options):
    flags = [] if locally_predictive else ["-L"]
    evaluator = f"{_SELECTION}.CfsSubsetEval"
    output = run_weka(evaluator, *flags, "-i", arff, "-s", SEARCHES[search], **options)
    numbers = re.search(r"Selected attributes: ([\d,]*)", output)[1]
    return [int(number) - 1 for number in numbers.split(",") if number]


def weka_bins(arff, count_candidates):
    """Each value's bin, from the supervised Discretize filter."""
    flags = ["-E"] if count_candidates else []
    discretize = "weka.filters.supervised.attribute.Discretize"
    header, data = run_weka(discretize, *flags, "-i", arff, "-c", "last").split("@data")
    names = [values.split(",") for values in re.findall(r"@attribute f\d+ \{(.*)\}", header)]
    rows = [line.split(",")[:-1] for line in data.split()]
    return np.array([list(map(list.index, names, row)) for row in rows])


def weka_probabilities(classifier, train, test, *options):
    """Class probabilities of the test rows, which Weka prints to three decimals."""
    output = run_weka(
        f"weka.classifiers.{classifier}",
        *("-t", train, "-T", test, "-p", "0", "-distribution", *options),
    )
    rows = [line.split()[-1] for line in output.splitlines() if re.match(r"\s*\d+\s+\d+:", line)]
    return np.array([row.replace("*", "").split(",") for row in rows], dtype=float)


def weka_accuracy(classifier, arff):
    """Accuracy in Weka's own 10-fold cross-validation."""
    output = run_weka(f"weka.classifiers.{classifier}", "-t", arff, "-v", "-o")
    return float(re.search(r"Correctly Classified Instances\s+\d+\s+([\d.]+)", output)[1]) / 100
