#!/usr/bin/env python3
"""Times `crashtrace triage` on many dumps, and measures its memory. Linux only.

The dumps are those of the demo's scenes, played on lavapipe, with other GPUs, drivers, versions
and times written into each copy. Every tenth is the long frame, with more queued behind it up to 5 MB.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

Entries = dict[str, bytes]

LARGE_SNAPSHOT_BYTES = 5_000_000
CORES = 2


def play_demos(program: str, folder: Path) -> Path:
    listing = subprocess.check_output([program, "demo", "--list"], text=True)
    for kind in (line.split()[0] for line in listing.splitlines()):
        command = [program, "demo", kind, "--out", str(folder / kind)]
        subprocess.run(command, check=True, capture_output=True)
    return folder


def read_dumps(folder: Path) -> list[Entries]:
    dumps = []
    for path in sorted(folder.rglob("*.ctdump")):
        with zipfile.ZipFile(path) as archive:
            dumps.append({name: archive.read(name) for name in archive.namelist()})
    return dumps


def compact(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def lengthened(entries: Entries) -> Entries:
    snapshot = json.loads(entries["snapshot.json"])
    submissions = snapshot["queues"][0]["submissions"]
    while len(compact(snapshot)) < LARGE_SNAPSHOT_BYTES:
        unstarted = compact(submissions[-1]).replace(b'"reached"', b'"not_reached"')
        serial = submissions[-1]["serial"] + 1
        submissions.append(json.loads(unstarted) | {"serial": serial})
    return entries | {"snapshot.json": compact(snapshot)}


def write_copies(demos: list[Entries], folder: Path, count: int) -> None:
    rng = random.Random(1)
    *small, longest = sorted(demos, key=lambda it: len(it["snapshot.json"]))
    kinds = [*small, lengthened(longest)]
    snapshots = [json.loads(entries["snapshot.json"]) for entries in kinds]
    # They are the same in each copy, and slow to write out.
    queues = [compact(snapshot.pop("queues")) for snapshot in snapshots]
    folder.mkdir()
    for index in range(count):
        kind = -1 if index % 10 == 0 else rng.randrange(len(small))
        snapshot = snapshots[kind]
        snapshot["device"]["name"] = f"GPU {rng.randrange(40)}"
        snapshot["device"]["driver_info"] = f"{rng.randrange(20)}.0"
        snapshot["application"]["version"] = rng.randrange(5)
        snapshot["unix_time"] += 60
        text = compact(snapshot)[:-1] + b',"queues":' + queues[kind] + b"}"
        entries = kinds[kind] | {"snapshot.json": text}
        path = folder / f"{index}.ctdump"
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as out:
            for name, contents in entries.items():
                out.writestr(name, contents)


def peak_kib(pid: int) -> int:
    """The peaks of a process and of its present children, added up."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for it in lists for child in it.read_text().split()]
    except OSError:
        return 0
    own = [int(it.split()[1]) for it in status.splitlines() if it.startswith("VmHWM:")]
    return sum(own) + sum(map(peak_kib, children))


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(program: str, folder: Path, count: int) -> str:
    with tempfile.TemporaryFile() as output:
        start, cpu, peak = time.monotonic(), cpu_seconds(), 0
        command = [program, "triage", str(folder), "--format", "json"]
        process = subprocess.Popen(command, stdout=output)
        while process.poll() is None:
            peak = max(peak, peak_kib(process.pid))
            time.sleep(0.02)
        wall, cpu = time.monotonic() - start, cpu_seconds() - cpu
        output.seek(0)
        triage = json.load(output)
    if triage["dumps"] != count:
        raise SystemExit(f"only {triage['dumps']} of {count} dumps were read")
    return (
        f"{count} dumps, {len(triage['groups'])} signatures: {wall:.1f} s, "
        f"{cpu:.1f} s of CPU time, {peak * 1024 / 1e6:.0f} MB in all processes"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="a release build of crashtrace")
    parser.add_argument("--dumps", type=int, default=10_000)
    parser.add_argument("--like", type=Path, help="copy this folder's dumps instead")
    args = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        demos = read_dumps(
            args.like or play_demos(args.program, Path(scratch, "demos"))
        )
        folder = Path(scratch, "dumps")
        write_copies(demos, folder, args.dumps)
        print(measure(args.program, folder, args.dumps))


if __name__ == "__main__":
    main()
