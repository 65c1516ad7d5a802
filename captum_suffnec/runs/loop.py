"""A job over a data set's batches: shared among workers, stored and resumed."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from typing import Any, Protocol

from captum_suffnec import progress
from captum_suffnec.runs.folder import FORMAT, Record, RunFolder
from captum_suffnec.runs.identity import Identity, fingerprint
from captum_suffnec.runs.items import Items
from captum_suffnec.runs.locking import exclusively
from captum_suffnec.runs.reader import Batch, Reader
from captum_suffnec.runs.workers import Workers

Collect = Callable[[Record], None]


class Job(Protocol):
    """Gives an entry of plain values for each batch and method. An entry lists its ``errors``."""

    @property
    def settings(self) -> Record:
        """What a reader of the folder needs, in JSON's types. ``methods`` holds the names."""

    def identify(self, first: Batch) -> Identity:
        """What decides the entries, apart from the data."""

    def compute(self, batch: Batch, methods: Mapping[str, Record | None]) -> dict[str, Record]:
        """Return these methods' entries. One that comes with an entry is to repeat it."""

    def agree(self, stored: Record, fresh: Record, slack: float) -> bool:
        """Whether two entries are equal but for this share of rounding."""


@dataclass(frozen=True)
class Loop:
    """A resumed run equals a fresh one, or is refused before its folder changes."""

    job: Job
    reader: Reader | Items
    workers: Workers
    seed: int

    def run(self, folder: RunFolder | None, collect: Collect) -> None:
        """Hand each of this worker's records to ``collect``."""
        if folder is None:
            if self.workers.count > 1:
                self._identify()
            self._work(None, set(), collect)
            return
        identity = self._identify()
        manifest: Record = {"settings": self.job.settings, "n_batches": self.reader.n_batches}
        manifest |= asdict(identity)
        with exclusively(folder.manifest_file, f"output_dir {folder.path}", self.workers):
            vouched, slack = self.workers.lead(lambda: self._check_manifest(folder, identity))
            stored = {index for index in folder.finished() if index in self.workers}
            self.workers.agree(lambda: self._check_batches(folder, stored, vouched, slack))
            manifest["slack"] = slack
            self.workers.lead(lambda: folder.write_manifest(manifest))
            n_batches = self._work(folder, stored, collect)
            if manifest["n_batches"] is None:  # a stream's length shows at its end
                self.workers.lead(
                    lambda: folder.write_manifest(manifest | {"n_batches": n_batches})
                )

    def _identify(self) -> Identity:
        """Return the run's identity, once all workers are seen to share its data and model."""
        first = self.workers.agree(lambda: self.reader.first(self.seed))
        identity = self.workers.agree(lambda: self.job.identify(first))
        if self.workers.count > 1:
            self._require_same_data(self.reader.outline(first))
            everyones = self.workers.gather(identity)
            if not all(everyones[0].predicts_like(other) for other in everyones):
                raise ValueError(
                    "The model differs between the processes. Load the same weights in each."
                )
        data = fingerprint((first.arguments, self.reader.n_batches))
        return replace(identity, fingerprints={"data": data} | identity.fingerprints)

    def _require_same_data(self, digest: str) -> None:
        if len(set(self.workers.gather(digest))) > 1:
            raise ValueError(
                "data differs between the processes. Give each the whole data set in the same "
                "order, neither shuffled nor sharded by rank: its batches are shared out for you."
            )

    def _check_manifest(self, folder: RunFolder, identity: Identity) -> tuple[bool, float]:
        """Return whether the manifest vouches for the batches, and the rounding to allow."""
        manifest = folder.manifest()
        if manifest is None:
            return False, identity.slack
        vouched = manifest["format"] == FORMAT
        # An older format's digests, and its way of scoring, need not be today's.
        stored = Identity.read(manifest if vouched else {"predictions": manifest["predictions"]})
        differing = identity.differences(stored, "weights or model")
        if differing or manifest["settings"] != self.job.settings:
            raise folder.refusal(differing[0] if differing else "settings or methods")
        return vouched, max(identity.slack, stored.slack)

    def _check_batches(
        self, folder: RunFolder, stored: set[int], vouched: bool, slack: float
    ) -> None:
        """Check each batch's data, and compute entries again, since no digest sees all of a method.

        That is one entry for each method, or every entry if no manifest vouches for them.
        """
        unseen, names = set(stored), self.job.settings["methods"]
        unproved = set(names)
        for batch in self.reader.batches(stored.__contains__, self.seed) if stored else ():
            record = folder.read(batch.index)
            if record["data"] != fingerprint(batch.arguments):
                break
            if list(record["methods"]) != names:
                raise folder.refusal("methods")
            entries = {n: one for n, one in _sound(record).items() if n in unproved or not vouched}
            for name, fresh in (self.job.compute(batch, entries) if entries else {}).items():
                if fresh["errors"] or not self.job.agree(entries[name], fresh, slack):
                    raise folder.refusal(_changed(name, batch, fresh))
            unproved -= entries.keys()
            unseen.remove(batch.index)
        if unseen:
            raise folder.refusal("data")

    def _work(self, folder: RunFolder | None, stored: set[int], collect: Collect) -> int:
        """Finish this worker's batches, and return the number of all batches."""
        done = set()
        for record in map(folder.read, stored) if folder else ():
            if _sound(record).keys() == record["methods"].keys():  # a failure may pass
                collect(record)
                done.add(record["index"])

        def is_due(index: int) -> bool:
            return index in self.workers and index not in done

        count, trail = self.reader.n_batches, []
        total = None if count is None else len(range(self.workers.rank, count, self.workers.count))
        if self.workers.rank > 0:
            progress.hide()
        # A stream is loaded whole anyway, so every worker can show that it saw the same.
        batches = self.reader.batches(lambda i: self.reader.streamed or is_due(i), self.seed)
        with progress.steps(total, len(done)) as advance:
            for batch in batches:
                if self.reader.streamed:
                    trail.append(fingerprint(batch.arguments) if self.workers.count > 1 else "")
                if is_due(batch.index):
                    collect(self._finish(batch, folder, batch.index in stored))
                    advance(1)
        self._require_same_data(fingerprint(trail))
        return len(trail) if count is None else count

    def _finish(self, batch: Batch, folder: RunFolder | None, begun: bool) -> Record:
        names = self.job.settings["methods"]
        data = fingerprint(batch.arguments) if folder else None
        entries = _sound(folder.read(batch.index)) if folder and begun else {}
        entries |= self.job.compute(batch, {name: None for name in names if name not in entries})
        record: Record = {"index": batch.index, "start": batch.start, "data": data}
        record["methods"] = {name: entries[name] for name in names}
        if folder:
            folder.write(record)
        return record


def read_seed(seed: Any) -> int:
    if not isinstance(seed, Integral):
        raise TypeError(f"seed must be an integer, got {seed!r}.")
    return int(seed)


def _sound(record: Record) -> dict[str, Record]:
    """The entries of the methods that failed on no example."""
    return {name: entry for name, entry in record["methods"].items() if not entry["errors"]}


def _changed(name: str, batch: Batch, fresh: Record) -> str:
    now = f"fails with {fresh['errors'][0][1]}" if fresh["errors"] else "gives other values"
    return (
        f"results: on batch {batch.index}, {name!r} now {now}. The method, the model, a setting "
        "that they read or the version of captum_suffnec has changed"
    )
