"""Times feature selection against Weka's: `python -m benchmarks.selection FEATURES.npz`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from covidscreen.learning.estimators import make_reducer
from tests.support.weka import HAS_WEKA, run_weka, weka_selection, write_arff


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", type=Path, help="an .npz file with arrays X and y")
    parser.add_argument(
        "--search", choices=["subset-size", "best-first", "greedy"], default="subset-size"
    )
    arguments = parser.parse_args()
    if not HAS_WEKA:
        parser.error("Java and Weka 3.6 are needed; WEKA_JAR gives the path of weka.jar.")
    with np.load(arguments.features) as arrays:
        X, y = arrays["X"].astype(np.float32), np.unique(arrays["y"], return_inverse=True)[1]

    ours, our_seconds = time_covidscreen(X, y, arguments.search)
    theirs, total_seconds, loading_seconds = time_weka(X, y, arguments.search)
    their_seconds = total_seconds - loading_seconds
    print(f"{len(X):,} rows x {X.shape[1]:,} features, {arguments.search} search")
    print(f"covidscreen  {our_seconds:6.2f} s, kept {len(ours)} (one thread)")
    print(
        f"Weka         {their_seconds:6.2f} s, kept {len(theirs)} "
        f"(after {loading_seconds:.2f} s to start Java and read the data)"
    )
    print(f"ratio        {their_seconds / our_seconds:6.1f}")
    print(f"overlap      {len(ours & theirs)} in both, of {len(ours | theirs)} in either")


def time_covidscreen(X: np.ndarray, y: np.ndarray, search: str) -> tuple[set[int], float]:
    selector = make_reducer("cfs", {"search": search}, blocks=[X.shape[1]], seed=0)
    with threadpool_limits(1):
        start = time.perf_counter()
        selector.fit(X, y)
        seconds = time.perf_counter() - start
    return set(selector.get_support(indices=True).tolist()), seconds


def time_weka(X: np.ndarray, y: np.ndarray, search: str) -> tuple[set[int], float, float]:
    """The selection, the whole run's time, and that of a run which only reads the data."""
    with tempfile.TemporaryDirectory() as folder:
        arff = write_arff(Path(folder) / "features.arff", X, y)
        start = time.perf_counter()
        run_weka("weka.classifiers.rules.ZeroR", "-t", arff, "-no-cv", "-v", java_options=())
        loaded = time.perf_counter()
        selected = weka_selection(arff, search, java_options=())
        return set(selected), time.perf_counter() - loaded, loaded - start


if __name__ == "__main__":
    main()
