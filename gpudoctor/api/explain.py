"""`gpudoctor.explain`"""

from io import BufferedReader, BytesIO

from gpudoctor.logs.explainer import Explainer
from gpudoctor.model.errors import UsageError
from gpudoctor.report.printable import Report, printable


def explain(text: str | bytes) -> Report:
    """Diagnose a log, pasted output or a saved report. It needs no GPU, and touches none.

    Text that is empty or binary raises `UsageError`.
    """
    if not isinstance(text, str | bytes):
        raise UsageError(f"explain() takes the text itself, not a {type(text).__name__}")
    explainer, data = Explainer(), text.encode(errors="replace") if isinstance(text, str) else text
    try:
        explainer.add("", BufferedReader(BytesIO(data)))
    except UsageError as error:
        raise UsageError(f"the text: {error}") from None
    return printable(explainer.report())
