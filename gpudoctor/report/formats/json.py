"""JSON, which holds everything."""

import json

from gpudoctor.model.codec import encode
from gpudoctor.model.fleet import FleetReport
from gpudoctor.model.report import Report


def render(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def render_fleet(report: FleetReport) -> str:
    return json.dumps(encode(report), indent=1) + "\n"
