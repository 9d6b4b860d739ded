"""The model's classes, as probes use them.

To mypy they are the real ones. In a worker each is a plain record that takes keywords only, because
building the model's dataclasses would delay every worker's start.
"""

from types import SimpleNamespace

TYPE_CHECKING = False  # importing `typing` would delay it too
if TYPE_CHECKING:
    from gpudoctor.model.evidence import *  # noqa: F403
    from gpudoctor.model.gpu import *  # noqa: F403
    from gpudoctor.model.host import *  # noqa: F403
    from gpudoctor.model.install import *  # noqa: F403
    from gpudoctor.model.job_replies import *  # noqa: F403
    from gpudoctor.model.jobs import *  # noqa: F403
    from gpudoctor.model.nccl import *  # noqa: F403
    from gpudoctor.model.node import *  # noqa: F403
    from gpudoctor.model.readings import *  # noqa: F403
    from gpudoctor.model.replies import *  # noqa: F403
    from gpudoctor.model.results import *  # noqa: F403
    from gpudoctor.model.software import *  # noqa: F403
    from gpudoctor.model.torch_build import *  # noqa: F403
else:

    def __getattr__(name):
        if name.startswith("__"):
            raise AttributeError(name)
        return SimpleNamespace
