"""Adding one check to the records of failed tests, and getting back what stands."""

from functools import partial

from gpudoctor.diagnosis.history.standing import records_after
from gpudoctor.history.record_file import RecordFile
from gpudoctor.model.report import Report
from gpudoctor.model.standing import EarlierTests, GpuRecord


def read_records(paths: list[str]) -> list[RecordFile]:
    return list(map(RecordFile, paths))


def earlier_tests(files: list[RecordFile], report: Report) -> EarlierTests:
    """The files were read before the check began."""
    for file in files:
        file.update(partial(records_after, report, at_the_start=file.records))
    ours = {gpu.uuid for gpu in report.evidence.gpus}
    problems = [file.problem for file in files if file.problem]
    needs_root = any(one.failed for file in files if not file.is_writable for one in file.records)
    return EarlierTests([one for one in merged(files) if one.uuid in ours], problems, needs_root)


def merged(files: list[RecordFile]) -> list[GpuRecord]:
    by_uuid: dict[str, GpuRecord] = {}
    for record in (record for file in files for record in file.records):
        by_uuid[record.uuid] = _both(by_uuid.get(record.uuid, record), record)
    return list(by_uuid.values())


def _both(one: GpuRecord, other: GpuRecord) -> GpuRecord:
    older, newer = sorted([one, other], key=lambda record: record.passed_at or "")
    failed = [*one.failed, *(failed for failed in other.failed if failed not in one.failed)]
    return GpuRecord(one.uuid, failed, newer.passed_at, older.speeds | newer.speeds)
