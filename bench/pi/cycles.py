"""Runs an ARM program under qemu, and estimates its time on a Raspberry Pi's core.

The cycle count is that of LLVM's pipeline model for each basic block that ran, plus a penalty for each mispredicted
branch. It excludes cache misses and the kernel, so a real board is slower.
"""

from __future__ import annotations

import bisect
import functools
import os
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple


class Board(NamedTuple):
    qemu_cpu: str
    llvm_cpu: str
    clock_hertz: float
    mispredict_cycles: int
    cpuinfo_part: str
    cpuinfo_features: str


BOARDS = {
    "pi4": Board("cortex-a72", "cortex-a72", 1.5e9, 15, "0xd08", "fp asimd crc32 cpuid"),
    "pi5": Board(
        "cortex-a76", "neoverse-n1", 2.4e9, 11, "0xd0b", "fp asimd crc32 atomics fphp asimdhp cpuid asimdrdm asimddp"
    ),
}
SIMULATED_ITERATION_COUNT = 60
MIN_SIMULATED_FRACTION = 1e-5
"""A block with a smaller fraction of all executed instructions is assumed to run at `DEFAULT_IPC`."""
DEFAULT_IPC = 1.5
"""Instructions per cycle."""
CALL_PATTERN = re.compile(r"\s*(bl|blr|br|ret|svc)\b")
SYSTEM_INSTRUCTION_PATTERN = re.compile(r"\s*(bti|paci|auti|mrs|msr|dc|dmb|hint|swp|cas|ld(add|clr|set|eor))")
"""The model has no useful cost for calls or for these, so they count as a branch and as a no-op."""

type Instructions = tuple[str, ...]
"""Each instruction in hexadecimal."""


class Block(NamedTuple):
    address: int
    run_count: int
    repeat_count: int
    """The number of runs that directly followed a run of the same block."""
    mispredict_count: int
    instructions: Instructions

    @property
    def executed_instruction_count(self) -> int:
        return self.run_count * len(self.instructions)


class BlockCycles(NamedTuple):
    """The cycles of one run of a block."""

    in_loop: float
    overlapped: float
    """The throughput bound, which applies when the block overlaps other blocks."""


class Symbol(NamedTuple):
    offset: int
    name: str


def run_command(*command: object, **options: Any) -> str:
    """Run `command` and return its standard output."""
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def run_emulated(board: Board, sysroot: Path, *command: object, **options: Any) -> None:
    """Run the aarch64 `command` with the plugin of block_counter.c, which says how the program starts the count."""
    # ONNX Runtime crashes on the host's /proc/cpuinfo. qemu prefers a file under the sysroot.
    core_info = (
        f"Features\t: {board.cpuinfo_features}\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n"
        f"CPU part\t: {board.cpuinfo_part}\nCPU revision\t: 3\n\n"
    )
    cpuinfo = "".join(f"processor\t: {index}\n{core_info}" for index in range(os.cpu_count() or 1))
    (sysroot / "proc/cpuinfo").write_text(cpuinfo)
    with tempfile.TemporaryDirectory() as directory:
        plugin_path = Path(directory, "block_counter.so")
        run_command("gcc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("block_counter.c"), "-o", plugin_path)
        run_command("qemu-aarch64", "-cpu", board.qemu_cpu, "-L", sysroot, "-plugin", plugin_path, *command, **options)


def _disassemble(words: list[str]) -> list[str]:
    encodings = "\n".join(" ".join(map(hex, bytes.fromhex(word)[::-1])) for word in words)
    listing = run_command("llvm-mc-19", "--disassemble", "-triple=aarch64", "-mattr=+all", input=encodings)
    lines = [line.split("//")[0] for line in listing.splitlines() if not line.strip().startswith((".", "/"))]
    if len(lines) != len(words):
        raise RuntimeError(f"only {len(lines)} of {len(words)} instructions could be disassembled")
    return [
        "b #4" if CALL_PATTERN.match(line) else "nop" if SYSTEM_INSTRUCTION_PATTERN.match(line) else line
        for line in lines
    ]


def _simulate_blocks(board: Board, blocks: list[Instructions]) -> dict[Instructions, BlockCycles]:
    assembly = iter(_disassemble([word for block in blocks for word in block]))
    source = []
    for block in blocks:
        source += ["# LLVM-MCA-BEGIN", *(next(assembly) for _ in block), "# LLVM-MCA-END"]
    model_options = ["-mtriple=aarch64", f"-mcpu={board.llvm_cpu}", f"-iterations={SIMULATED_ITERATION_COUNT}"]
    report = run_command("llvm-mca-19", *model_options, "-all-views=false", "-summary-view", input="\n".join(source))
    summaries = re.findall(r"Total Cycles:\s+(\d+).*?Block RThroughput:\s+([\d.]+)", report, re.S)
    return {
        block: BlockCycles(int(total_cycles) / SIMULATED_ITERATION_COUNT, max(float(throughput_bound), 1))
        for block, (total_cycles, throughput_bound) in zip(blocks, summaries, strict=True)
    }


def estimate_block_times(board: Board, counts_path: Path) -> Counter[int]:
    """Return the milliseconds by block address, from a file that block_counter.c wrote."""
    blocks = [
        Block(int(address, 16), *map(int, counts), tuple(re.findall(".{8}", instructions)))
        for address, *counts, instructions in map(str.split, counts_path.read_text().splitlines())
    ]
    min_count = MIN_SIMULATED_FRACTION * sum(block.executed_instruction_count for block in blocks)
    frequent_blocks = {block.instructions for block in blocks if block.executed_instruction_count >= min_count}
    simulated_cycles = _simulate_blocks(board, list(frequent_blocks))
    times: Counter[int] = Counter()
    for block in blocks:
        default_cycles = len(block.instructions) / DEFAULT_IPC
        cycles = simulated_cycles.get(block.instructions, BlockCycles(default_cycles, default_cycles))
        cycle_count = block.repeat_count * cycles.in_loop + (block.run_count - block.repeat_count) * cycles.overlapped
        cycle_count += block.mispredict_count * board.mispredict_cycles
        times[block.address] += cycle_count / board.clock_hertz * 1e3
    return times


@functools.cache
def _read_symbols(library: str) -> list[Symbol]:
    if not Path(library).is_file():
        return []
    listing = run_command("aarch64-linux-gnu-nm", "-nC", "--defined-only", library, stderr=subprocess.DEVNULL)
    lines = re.sub(r"\(anonymous namespace\)::|edgeface::", "", listing).splitlines()
    return [Symbol(int(line[:16], 16), line[19:].split("(")[0][:70]) for line in lines if line[17] in "tTwW"]


def sum_by_function(block_times: Counter[int], memory_maps: str) -> Counter[str]:
    """`memory_maps` is the program's /proc/self/maps. A library without symbols counts as one function."""
    rows = [row for row in map(str.split, memory_maps.splitlines()) if len(row) == 6]
    mappings = [(*(int(address, 16) for address in row[0].split("-")), row[5]) for row in rows]
    base_addresses = {library: start for start, _, library in reversed(mappings)}
    function_times: Counter[str] = Counter()
    for address, milliseconds in block_times.items():
        library = next((name for start, end, name in mappings if start <= address < end), "?")
        symbols = _read_symbols(library)
        index = bisect.bisect(symbols, address - base_addresses.get(library, 0), key=lambda symbol: symbol.offset)
        function_times[symbols[index - 1].name if index else Path(library).name] += milliseconds
    return function_times
