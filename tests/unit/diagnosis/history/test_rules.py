from gpudoctor.model.history import Episode, History
from tests.support.rules import judges


@judges("repeat-offender")
def test_three_episodes(evidence, gpu):
    episodes = [
        Episode(gpu.uuid, "a", day * 86400, "a date", "xid-error", "Xid 62.", True, str(day), 1, 1)
        for day in (0, 3, 6)
    ]
    evidence.history = History(episodes)
    yield
    episodes[0].cleared = True
