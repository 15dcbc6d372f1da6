"""What the operator has decided for this pod. `Plan` in the operator's `cluster/shared/pod.rs` writes it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass


class Refused(Exception):
    """The job asks for something that a shared session cannot give it."""


@dataclass
class PackageSet:
    server: str
    id: str
    folder: str


@dataclass
class Plan:
    user: str
    earlier_user: str | None
    is_sql: bool
    client: PackageSet
    packages: PackageSet | None
    has_own_packages: bool
    fixed_settings: list[str]

    @staticmethod
    def from_environment() -> Plan:
        fields = json.loads(os.environ.pop("TIDEPOOL_SHARED_JOB"))
        fields["client"] = PackageSet(**fields["client"])
        fields["packages"] = fields["packages"] and PackageSet(**fields["packages"])
        return Plan(**fields)
