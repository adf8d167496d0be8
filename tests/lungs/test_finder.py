import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_sample_images

from covidscreen.imaging.frame import luma
from covidscreen.lungs import finder
from covidscreen.lungs.coverage import covers_whole_lungs, has_little_lung
from covidscreen.lungs.finder import PROBLEMS, SIZE, SUMMARY_WIDTH, Kind, judge, split
from covidscreen.lungs.network import load_finder
from covidscreen.lungs.training.fitting import predict
from covidscreen.lungs.training.measuring import ORDINARY, UNUSABLE, cut, dice, squares
from covidscreen.lungs.training.sets import lung_window
from covidscreen.phantoms import draw_radiograph
from covidscreen.phantoms.ct import draw_volume

NETWORK = load_finder(finder.weights())
SEEDS = st.integers(0, 2**64)


def find(pictures):
    return predict(NETWORK, squares(pictures))


def radiographs(count):
    return [draw_radiograph(seed, covid=seed % 2 == 1, size=128).pixels for seed in range(count)]


def test_judging_needs_no_heavy_library():
    heavy = "{'torch', 'dask', 'zarr', 'polars', 's3fs'}"
    code = f"import sys, covidscreen.lungs.coverage; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_weights_are_small():
    assert len(finder.weights()) < 5_000_000


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    SEEDS,
    st.sampled_from([64, 128, 256, 512]),
    st.sampled_from("AB"),
    st.sampled_from([None, "marker", "border", "size"]),
)
def test_a_phantom_radiograph_is_usable_and_its_mask_holds_its_lesions(
    seed, size, scanner, confound
):
    ill, well = (
        draw_radiograph(seed, covid=covid, size=size, scanner=scanner, confound=confound)
        for covid in (True, False)
    )
    masks, summary = find([ill.pixels, well.pixels])
    findings = judge(summary)

    assert findings.kind.tolist() == [Kind.FRONTAL_XRAY] * 2
    assert not findings.problem.any()
    assert findings.shows_chest.all()
    assert dice(cut(masks[0], ill.lungs), ill.lungs) > 0.94
    assert cut(masks[0], ill.lungs)[ill.lesions].mean() > 0.97
    assert dice(*(masks > 0.5)) > 0.97


@settings(derandomize=True, deadline=None, max_examples=10)
@given(SEEDS, st.sampled_from([64, 128, 256]))
def test_a_phantom_ct_is_usable_and_whole(seed, size):
    drawn = draw_volume(seed, covid=True, slices=12, size=size)
    masks, summary = find(lung_window(drawn.pixels))
    findings = judge(summary)
    found = np.stack([cut(mask, drawn.lungs[0]) for mask in masks])

    assert (findings.kind == Kind.CT_SLICE).all()
    assert not findings.problem.any()
    assert (findings.lung_area > findings.lung_area.max() / 4).sum() >= 10
    assert dice(found, drawn.lungs) > 0.94
    assert found[drawn.lesions].mean() > 0.97
    assert covers_whole_lungs(summary)


def test_only_a_series_that_spans_the_lungs_covers_them():
    drawn = draw_volume(5, covid=True, slices=40, size=128, extent="trunk")
    summary = find(lung_window(drawn.pixels))[1]
    findings, has_lung = judge(summary), drawn.lungs.any(axis=(1, 2))

    assert np.array_equal(findings.shows_chest, has_lung)
    assert np.array_equal(findings.problem == 0, has_lung)
    for whole in (summary, summary[::-1], summary[::3], summary[has_lung]):
        assert covers_whole_lungs(whole)
    for part in (summary[:12], summary[19:], summary[30:], summary[12:20], summary[:0]):
        assert not covers_whole_lungs(part)


@cache
def trunk_summary():
    return find(
        lung_window(draw_volume(5, covid=True, slices=40, size=128, extent="trunk").pixels)
    )[1]


@given(st.permutations(range(40)), st.integers(1, 40))
@settings(deadline=None)
def test_no_slice_that_is_scored_seems_to_have_little_lung_in_any_order(order, batch):
    summary, largest = trunk_summary()[order], {}
    areas = judge(summary).lung_area
    parts = np.split(summary, range(batch, 40, batch))
    little = np.concatenate([has_little_lung(part, [7] * len(part), largest) for part in parts])
    unscored = areas < areas.max() / 4

    assert not (little & ~unscored).any()
    assert little[areas == 0].all()
    after_the_widest = slice(areas.argmax(), None)
    assert np.array_equal(little[after_the_widest], unscored[after_the_widest])


@pytest.mark.parametrize("change", UNUSABLE)
def test_a_spoilt_radiograph_is_refused_but_is_still_a_chest(change):
    findings = judge(find([UNUSABLE[change](picture) for picture in radiographs(4)])[1])

    assert findings.problem.all()
    assert findings.shows_chest.all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("left half black", "blacked out"),
        ("turned 180 degrees", "upside down"),
        ("inverted", "inverted"),
        ("a tenth of the contrast", "faint"),
        ("three times as bright", "burnt out"),
    ],
)
def test_the_reason_names_the_fault(change, words):
    (problem,) = judge(find([UNUSABLE[change](*radiographs(1))])[1]).problem

    assert words in PROBLEMS[problem]


@pytest.mark.parametrize("change", ORDINARY)
def test_an_ordinary_change_leaves_a_radiograph_usable(change):
    assert not judge(find([ORDINARY[change](one) for one in radiographs(4)])[1]).problem.any()


def test_photographs_and_noise_show_no_chest():
    photographs = [luma(picture) / 255 for picture in load_sample_images().images]
    noise = np.random.default_rng(0).random((2, 200, 200))
    findings = judge(find([*photographs, *noise])[1])

    assert (findings.kind == Kind.NEITHER).all()
    assert not findings.shows_chest.any()
    assert not findings.lung_area.any()


@pytest.mark.parametrize("grey", [0, 0.5, 1])
def test_a_flat_picture_is_refused_with_a_finite_summary(grey):
    summary = find([np.full((SIZE, SIZE), grey)])[1]

    assert np.isfinite(summary).all()
    assert judge(summary).problem.all()


def test_a_summary_that_is_not_a_number_is_refused():
    assert judge(np.full((1, SUMMARY_WIDTH), np.nan, np.float32)).problem.all()


def test_no_pictures_give_no_findings():
    masks, summary = split(np.zeros((0, SIZE * SIZE + SUMMARY_WIDTH - 1), np.float32))

    assert masks.shape == (0, SIZE, SIZE)
    assert [len(column) for column in judge(summary)] == [0] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_the_same_findings(dtype):
    pictures = [*radiographs(1), 1 - radiographs(1)[0]]
    masks, summary = find(pictures)
    output = load_finder(finder.weights()).to(dtype)(torch.from_numpy(np.stack(squares(pictures))))
    rough_masks, rough_summary = split(output.float().numpy())

    assert np.array_equal(judge(rough_summary).problem, judge(summary).problem)
    assert dice(rough_masks[0] > 0.5, masks[0] > 0.5) > 0.995


def test_the_network_exports_for_any_batch_size():
    pictures = torch.from_numpy(np.stack(squares(radiographs(3))))
    batch = {0: torch.export.Dim.DYNAMIC}
    exported = torch.export.export(NETWORK, (pictures[:2].clone(),), dynamic_shapes=(batch,))

    torch.testing.assert_close(exported.module()(pictures), NETWORK(pictures))
