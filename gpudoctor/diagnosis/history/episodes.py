"""What makes two errors one episode, and a GPU a repeat offender."""

from gpudoctor.model.history import Episode, Sighting
from gpudoctor.text.units import DAY, HOUR

QUIET = 3 * HOUR
REPEATS, WITHIN = 3, 30 * DAY
_ROUNDING = 0.01


def episode_of(sighting: Sighting, boot: str, episodes: list[Episode]) -> Episode | None:
    """Which of its part's episodes, oldest first, it belongs to. None if it begins a new one."""
    alike = [one for one in episodes if one.is_error == sighting.is_error]
    same = [one for one in alike if one.fault == sighting.fault]
    if sighting.for_life and same:
        return same[-1]
    # One error sets off others, so they share an episode whatever their fault. Notes do not.
    kin = alike if sighting.is_error else same
    return _by_time(sighting, [one for one in kin if one.boot == boot])


def _by_time(sighting: Sighting, this_boot: list[Episode]) -> Episode | None:
    for episode in reversed(this_boot):
        # Each check reads the same lines again, so a time inside an episode belongs to it.
        if episode.first - _ROUNDING <= sighting.at <= episode.last + _ROUNDING:
            return episode
    before = (one for one in this_boot if one.last < sighting.at)
    latest = max(before, key=lambda one: one.last, default=None)
    if latest and _goes_on(latest, sighting):
        return latest
    # A check that could not read the log may have seen what an earlier line led to.
    after = (one for one in this_boot if sighting.at < one.first)
    return next((one for one in after if one.latched or one.first - sighting.at < QUIET), None)


def _goes_on(episode: Episode, sighting: Sighting) -> bool:
    was_reloaded = sighting.loaded_at is not None and sighting.loaded_at > episode.last
    was_sound = episode.sound_at is not None and episode.sound_at < sighting.at
    if episode.cleared or was_reloaded or (episode.latched and was_sound):
        return False
    # An error that stays until a reset is one episode, however seldom anyone looks.
    is_unbroken = (episode.latched or sighting.latched) and not was_sound
    return is_unbroken or sighting.at - episode.last < QUIET


def repeats(episodes: list[Episode]) -> list[Episode]:
    """Of one GPU's, the latest run of errors that makes it a repeat offender."""
    errors = [one for one in episodes if one.counts]
    errors.sort(key=lambda one: one.time)
    for last in reversed(errors):
        run = [one for one in errors if 0 <= last.time - one.time <= WITHIN]
        if len(run) >= REPEATS:
            return run
    return []
