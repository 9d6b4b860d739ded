"""Adding one check to a history, and getting back what the history knows of its node."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from gpudoctor.diagnosis.history.episodes import episode_of
from gpudoctor.diagnosis.node.counters import latest_counts
from gpudoctor.history.store import Store, Unusable, copied, opened
from gpudoctor.model.evidence import Evidence
from gpudoctor.model.history import Episode, History, KnownGpu, Sighting
from gpudoctor.model.readings import Reading, Unavailable, got
from gpudoctor.system.clock import epoch_seconds, time_text, within

Judge = Callable[[Evidence], list[Sighting]]
_LONGEST_WAIT, _SHORTEST_WAIT = 3.0, 0.3  # for a lock
_TO_WRITE, _LONGEST_USE = 0.5, 10.0


def remember(path: str, evidence: Evidence, judge: Judge, sound: set[str]) -> Reading[History]:
    """`sound` has the UUIDs of the GPUs that show no latched error."""
    left = evidence.request.timeout - evidence.seconds - _TO_WRITE
    patience = min(_LONGEST_WAIT, max(_SHORTEST_WAIT, left))

    def update() -> Reading[History]:
        try:
            with opened(path, patience, writing=True) as store:
                return _update(store, evidence, judge, sound)
        except Unusable as error:
            return read_only(f"{path}: {error}")

    def read_only(why: str) -> Reading[History]:
        """What root's checks have kept still counts for a user, who cannot add to it."""
        try:
            with copied(path) as store:
                return replace(_update(store, evidence, judge, sound), not_saved=why)
        except Unusable as error:
            return Unavailable("failed", f"{path}: {error}")

    # A file on a server that has gone would hold the check for ever.
    history = within(max(min(left, _LONGEST_USE), patience + _TO_WRITE), update)
    return Unavailable("timed-out", f"{path}: it did not answer") if history is None else history


def _update(store: Store, evidence: Evidence, judge: Judge, sound: set[str]) -> History:
    host, boot = evidence.hostname, evidence.host.boot
    _register_gpus(store, evidence)
    at_address = {gpu.pci: gpu.uuid for gpu in store.gpus() if gpu.is_on(host, boot) and gpu.pci}
    by_part: dict[str, list[Sighting]] = defaultdict(list)
    earlier = store.counts(boot)
    for one in judge(replace(evidence, history=History(counts=earlier))):
        by_part[one.part or at_address.get(one.pci or "") or one.pci or ""].append(one)
    ours = {*at_address.values(), *(gpu.uuid for gpu in evidence.gpus if gpu.uuid)}
    for part in {*by_part, *sound}:
        _update_part(store, evidence, part, by_part[part], part in sound, is_a_gpu=part in ours)

    newer = {
        part: now
        for part, now in latest_counts(evidence).items()
        if part not in earlier or earlier[part].at <= now.at  # checks may end out of order
    }
    store.put_counts(boot, earlier | newer)
    episodes = [one for one in store.episodes() if one.part in ours or _is_from_here(one, evidence)]
    return History(episodes, earlier)


def _register_gpus(store: Store, evidence: Evidence) -> None:
    known, host, boot = store.gpus(), evidence.hostname, evidence.host.boot
    for gpu in evidence.gpus:
        if gpu.uuid and got(gpu.answered):
            here = KnownGpu(gpu.uuid, host, gpu.pci, gpu.index, gpu.name, gpu.serial, boot)
            if here not in known:
                store.put_gpu(here)


def _update_part(
    store: Store,
    evidence: Evidence,
    part: str,
    seen: list[Sighting],
    is_sound: bool,
    is_a_gpu: bool,
) -> None:
    episodes, boot = store.episodes(part), evidence.host.boot
    before = {id(one): dict(vars(one)) for one in episodes}
    for sighting in seen:
        # A GPU's episodes follow it to another host. A port's do not, as every host has an mlx5_0.
        own = [one for one in episodes if is_a_gpu or _is_from_here(one, evidence)]
        if (episode := episode_of(sighting, boot, own)) is None:
            episodes.append(episode := _begin(evidence, part, sighting))
        if episode.boot == boot:
            if sighting.at > episode.last:
                episode.last, episode.sound_at = sighting.at, None
            episode.first = min(episode.first, sighting.at)
            episode.latched |= sighting.latched
    for episode in episodes:
        # A check that began before the error came says nothing of its end.
        is_over = is_sound and episode.boot == boot and episode.last < evidence.began
        if episode.is_error and is_over and episode.sound_at is None:
            episode.sound_at = evidence.began
        if vars(episode) != before.get(id(episode)):
            store.put_episode(episode)


def _is_from_here(episode: Episode, evidence: Evidence) -> bool:
    return episode.host == evidence.hostname or episode.boot == evidence.host.boot


def _begin(evidence: Evidence, part: str, sighting: Sighting) -> Episode:
    began = (epoch_seconds(evidence.time) or time.time()) + sighting.at - evidence.began
    return Episode(
        part=part,
        host=evidence.hostname,
        time=round(began),
        date=time_text(began),
        fault=sighting.fault,
        summary=sighting.summary,
        is_error=sighting.is_error,
        boot=evidence.host.boot,
        first=sighting.at,
        last=sighting.at,
    )
