"""An axial chest CT volume, in Hounsfield units."""

import numpy as np

from covidscreen.phantoms.canvas import Canvas, Phantom, Plane

AIR, FAT, MUSCLE, BONE = -1000, -100, 45, 700


def draw_volume(seed: int, *, covid: bool, slices: int, size: int) -> Phantom:
    """Draw slices from the head down. A positive has a lesion in a third of them, in one run."""
    anatomy, disease = np.random.default_rng(seed).spawn(2)
    shift = (anatomy.uniform(-0.03, 0.03), anatomy.uniform(-0.03, 0.03))
    canvas = Canvas(size, anatomy.uniform(0.9, 1.02), shift)
    heart, aeration = anatomy.uniform(0.22, 0.28), anatomy.uniform(-880, -820)
    affected = max(1, round(slices / 3))
    first = round((slices - affected) * disease.uniform(0.3, 0.8))
    centre = (int(disease.choice((-1, 1))) * disease.uniform(0.38, 0.46), disease.uniform(0, 0.15))
    radius, strength = disease.uniform(0.19, 0.25), disease.uniform(350, 520)

    pixels = np.zeros((slices, size, size), np.float32)
    lesions = np.zeros(pixels.shape, np.bool_)
    for index in range(slices):
        lungs = _lungs(canvas, (index + 0.5) / slices, heart)
        vessels = 450 * np.clip(canvas.clouds(anatomy, 48) - 1.4, 0, 1)
        units = _chest_wall(canvas) * (1 - lungs) + (aeration + vessels) * lungs
        if covid and first <= index < first + affected:
            haze = canvas.ground_glass(disease, centre, radius) * lungs
            units, lesions[index] = units + strength * haze, haze > 0.2
        pixels[index] = units + 12 * canvas.grain(anatomy)
    return Phantom(pixels, lesions)


def _lungs(canvas: Canvas, depth: float, heart: float) -> Plane:
    fullness = 0.7 + 0.3 * float(np.sin(np.pi * 0.8 * depth))
    radii = (0.31 * fullness, 0.48 * fullness)
    lungs = canvas.oval((-0.37, 0), radii) + canvas.oval((0.37, 0), radii)
    heart *= 0.5 + 0.7 * depth
    return lungs * (1 - canvas.oval((0.07, -0.16), (heart, heart)))


def _chest_wall(canvas: Canvas) -> Plane:
    units = AIR + (FAT - AIR) * canvas.oval((0, 0), (0.92, 0.7), 0.03)
    units = units + (MUSCLE - FAT) * canvas.oval((0, 0), (0.84, 0.63), 0.03)
    ring = canvas.oval((0, 0), (0.79, 0.6), 0.03) - canvas.oval((0, 0), (0.74, 0.55), 0.03)
    ribs = ring * (np.cos(14 * np.arctan2(canvas.y, canvas.x)) > 0.2)
    return np.asarray(units + BONE * np.maximum(ribs, canvas.oval((0, 0.4), (0.12, 0.13), 0.2)))
