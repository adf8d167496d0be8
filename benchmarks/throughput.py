"""The speed targets: each is a ratio of two timings from this run."""

import os
import statistics
import sys
from pathlib import Path

from benchmarks.harness import PAIR, Bench, row, timed
from benchmarks.inputs import label_by_parity

_KINDS = {
    "xray": "JPEG and PNG X-rays",
    "cr": "uncompressed radiograph DICOM",
    "ct": "JPEG Lossless CT",
}


def extract(bench: Bench) -> None:
    for kind, name in _KINDS.items():
        rate, start_up = bench.rate(kind, bench.images)
        ours = f"{rate:.1f} images/s after {start_up:.1f} s of start-up"
        for peer, flags, target in (("plain", [], "5"), ("tuned", ["--tuned"], "2")):
            theirs = bench.baseline_rate(kind, bench.images, *flags)
            row(
                f"`extract`, {name}, against {peer}", f"{ours}; {theirs:.1f}", rate / theirs, target
            )


def jpeg2000(bench: Bench) -> None:
    count = max(48, bench.images // 5)
    rate, tuned = bench.rate("j2k", count)[0], bench.baseline_rate("j2k", count, "--tuned")
    measured = f"{rate:.1f} images/s; {tuned:.1f}"
    row(f"`extract`, {count} lossless JPEG 2000, against tuned", measured, rate / tuned, "6")


def gpu(bench: Bench) -> None:
    from covidscreen.hardware import count_gpus

    if not count_gpus():
        row("One GPU, full-size DICOM, against tuned", "not measured: no GPU", None, "2")
        return
    rate, _ = bench.rate("cr", 4 * bench.images, cluster="cuda", workers=1)
    tuned = bench.baseline_rate("cr", 4 * bench.images, "--tuned")
    measured = f"{rate:.0f} images/s; {tuned:.0f}"
    row("One GPU, full-size DICOM, against tuned", measured, rate / tuned, "2")


def workers(bench: Bench) -> None:
    cores, rates = sorted(os.sched_getaffinity(0)), []
    for count in (1, 2):
        # Unconfined, a lone worker would decode on the idle core.
        os.sched_setaffinity(0, cores[:count])
        rates.append(bench.rate("xray", bench.images, workers=count, threads=1)[0])
    os.sched_setaffinity(0, cores)
    one, two = rates
    row("Two one-core workers against one", f"{two:.1f} images/s; {one:.1f}", two / one, "1.8")


def s3(bench: Bench) -> None:
    import boto3

    from tests.support.jobs import upload
    from tests.support.proxy import s3_proxy
    from tests.support.servers import AWS_KEYS, s3_server

    disk, _ = bench.rate("xray", bench.images)
    with s3_server() as endpoint, s3_proxy(endpoint, delay=0.03) as proxy:
        os.environ.update(
            AWS_KEYS, AWS_ENDPOINT_URL=proxy.endpoint, AWS_ENDPOINT_URL_S3=proxy.endpoint
        )
        boto3.client("s3").create_bucket(Bucket="bench")
        rate, _ = bench.rate(
            "xray",
            bench.images,
            lambda folder: upload(folder, f"s3://bench/{folder.name}"),
            workspace="s3://bench/workspace",
        )
    server = "SeaweedFS" if "COVIDSCREEN_WEED" in os.environ else "moto"
    measured = f"{rate:.1f} images/s; {disk:.1f}"
    row(f"S3 ({server}) with 30 ms a request, against disk", measured, rate / disk, "0.9")


def screen(bench: Bench) -> None:
    def fresh(numbers: range) -> Path:
        return bench.inputs.archive("xray", numbers)

    workspace, training = bench.workspace(), fresh(range(300_000, 300_080))
    labels = label_by_parity(training.iterdir(), bench.scratch / "labels.csv")
    bench.job("train", training, labels=labels, backbones=PAIR, name="m", workspace=workspace)
    scan = {"model": "m", "workspace": workspace}
    flow = Path(__file__).with_name("trivial_flow.py")
    small, trivial = [], {"ephemeral": [], "built-in": []}
    for start in (400_000, 400_020, 400_040):
        small.append(bench.job("screen", fresh(range(start, start + 20)), **scan)[0])
        for server, seconds in trivial.items():
            seconds.append(timed(sys.executable, flow, workspace, "m", server)[0])
    for server, seconds in trivial.items():
        ours, least = statistics.median(small), statistics.median(seconds)
        work = f"A whole `screen` of 20 images against a trivial flow on the {server} server"
        row(work, f"{ours:.1f} s; {least:.1f} s", ours / least, "at most 1.5")

    large, other = fresh(range(2 * bench.images)), bench.workspace()
    bench.job("extract", training, backbones=PAIR, workspace=other)
    alone, _ = bench.job("extract", large, backbones=PAIR, workspace=other)
    whole, _ = bench.job("screen", large, heatmaps=0, **scan)
    work = f"`screen` against `extract`, {2 * bench.images:,} images"
    row(work, f"{whole:.1f} s; {alone:.1f} s", whole / alone, "at most 1.15")
    without, heated = (bench.job("screen", large, heatmaps=n, **scan)[0] for n in (0, 12))
    row("Twelve heatmaps, with the start of their workers", f"{heated - without:.1f} s")
