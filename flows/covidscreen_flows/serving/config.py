"""The TOML file that names each scheduled scan."""

import re
import tomllib
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from pydantic import Field, ValidationError, field_validator, model_validator
from pydantic_extra_types.timezone_name import TimeZoneName

from covidscreen.errors import InputError
from covidscreen.options import ClusterOptions, ScreenOptions, WorkspaceOptions
from covidscreen.options.common import NAME_PATTERN, Options
from covidscreen_flows.problems import describe_problems

ON_DEMAND = "on-demand"


class Scan(ScreenOptions):
    name: str = Field(pattern=f"^{NAME_PATTERN}$")
    new_only: Literal[True] = True
    cron: str | None = None
    timezone: TimeZoneName | None = None
    interval: timedelta | None = Field(None, ge=timedelta(seconds=1))

    @field_validator("model")
    @classmethod
    def _is_pinned(cls, model: str) -> str:
        if not re.fullmatch(rf"{NAME_PATTERN}@\d+", model):
            raise ValueError("must be NAME@N, so that training cannot change a scheduled scan")
        return model

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, cron: str) -> str:
        try:
            return CronSchedule(cron=cron).cron
        except ValidationError:
            raise ValueError('must be a cron expression such as "30 2 * * *"') from None

    @model_validator(mode="after")
    def _has_one_schedule(self) -> Self:
        if bool(self.cron) == bool(self.interval):
            raise ValueError("needs either cron or interval")
        if self.cron and not self.timezone:
            raise ValueError('cron needs a timezone, such as "Europe/London" or "UTC"')
        return self

    def schedule(self) -> CronSchedule | IntervalSchedule:
        if self.interval:
            return IntervalSchedule(interval=self.interval, timezone=self.timezone)
        return CronSchedule(cron=str(self.cron), timezone=self.timezone)


class Server(Options):
    host: str = "127.0.0.1"
    port: int = Field(4200, ge=1, le=65535)


class Config(ClusterOptions, WorkspaceOptions):
    """The workspace and cluster options here are the defaults of every scan and form."""

    max_runs: int = Field(2, ge=1)
    server: Server = Server()
    scan: list[Scan] = Field(default_factory=list)

    @field_validator("scan")
    @classmethod
    def _names_are_distinct(cls, scans: list[Scan]) -> list[Scan]:
        for name, count in Counter([ON_DEMAND, *(scan.name for scan in scans)]).items():
            if count > 1:
                raise ValueError(f"the name {name} is taken")
        return scans

    def shared(self) -> dict[str, Any]:
        names = {*WorkspaceOptions.model_fields, *ClusterOptions.model_fields}
        return self.model_dump(include=names, exclude_none=True)

    def options_of(self, scan: Scan) -> ScreenOptions:
        own = scan.model_dump(include=set(ScreenOptions.model_fields), exclude_unset=True)
        return ScreenOptions(**self.shared() | own | {"new_only": True})


def read_config(file: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file} is not TOML in UTF-8: {error}.") from None
    except ValidationError as error:
        raise InputError(f"{file} has mistakes.", describe_problems(error, _key)) from None


def _key(place: tuple[int | str, ...]) -> str:
    return " ".join(str(part + 1 if isinstance(part, int) else part) for part in place)
