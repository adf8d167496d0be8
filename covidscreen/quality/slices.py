"""Which slices of a CT series are scored."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from covidscreen.lungs.coverage import LEAST_SHARE_OF_LARGEST_AREA, covers_whole_lungs

# Models record it. Raise it when thinning or these rules choose other slices.
SLICES_VERSION = 2
LITTLE_LUNG = "the slice holds little or no lung"
_NO_LUNG = "the CT series shows no lung"
_PART_OF_LUNGS = "the CT series covers only part of the lungs"


def series_reasons(slices: pl.DataFrame, summaries: NDArray[np.float32]) -> pl.Series:
    """Why each of `slices` is not scored, or null. They are in order, and `row` finds a summary.

    The finder's doubt about a few slices drops none, as that slice may hold the disease.
    """
    area, problem = pl.col("lung_area"), pl.col("problem")
    holds_lung = area >= LEAST_SHARE_OF_LARGEST_AREA * area.max()
    series = slices.group_by("study_key").agg(
        "row",
        chest=pl.col("shows_chest").any(),
        usual_problem=pl.when(problem.filter(holds_lung).is_not_null().mean() > 0.5).then(
            problem.filter(holds_lung).drop_nulls().mode().sort().first()
        ),
    )
    whole = [covers_whole_lungs(summaries[rows.to_numpy()]) for rows in series["row"]]
    of_series = (
        pl.when(~pl.col("chest"))
        .then(pl.lit(_NO_LUNG))
        .when(~pl.lit(pl.Series(whole, dtype=pl.Boolean)) & pl.col("usual_problem").is_null())
        .then(pl.lit(_PART_OF_LUNGS))
        .otherwise(pl.col("usual_problem").cast(pl.String))
    )
    verdicts = series.select("study_key", of_series=of_series.cast(pl.Categorical()))
    of_slice = pl.when(~holds_lung.over("study_key")).then(pl.lit(LITTLE_LUNG, pl.Categorical()))
    judged = slices.join(verdicts, "study_key", "left", maintain_order="left")
    return judged.select(pl.coalesce("of_series", of_slice)).to_series()
