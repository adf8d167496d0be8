"""Generated features that behave like a network's: correlated, with ties after a ReLU."""

import numpy as np


def network_like(rows, width, classes=2, seed=0, *, relu=True, separation=0.6, factors=12):
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) % classes)
    centres = separation * random.normal(size=(classes, factors))
    hidden = centres[y] + random.normal(size=(rows, factors))
    X = hidden @ random.normal(size=(factors, width)) / np.sqrt(factors)
    X += 0.6 * random.normal(size=X.shape)
    return (np.maximum(X, 0) if relu else X).astype(np.float32), y
