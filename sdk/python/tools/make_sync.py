"""Write the blocking API, `_sync`, from the asyncio one, `_async`. With --check, only compare them."""

import subprocess
import sys
from pathlib import Path

import tokenize_rt  # type: ignore[import-untyped]
import unasync

PACKAGE = Path(__file__).resolve().parents[1] / "src" / "sandstate"
HEADER = "# Written by tools/make_sync.py. Edit the file of this name in _async instead.\n"
# Each side has its own, by hand.
BY_HAND = {"bridge.py", "__init__.py"}
CLASSES = "Drive Files Handle Paths Process Run Sandbox Step StepFuture Store Volume Workflow"


def convert(source: Path, target: Path) -> str:
    rule = unasync.Rule("_async", "_sync", {f"Async{name}": name for name in CLASSES.split()})
    text: str = HEADER + tokenize_rt.tokens_to_src(rule._unasync_tokens(tokenize_rt.src_to_tokens(source.read_text())))
    yield_from = ["--config", "lint.extend-safe-fixes=['UP028']"]
    for command in (["check", "--quiet", "--exit-zero", "--fix-only", *yield_from], ["format"]):
        argv = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(target)]
        text = subprocess.run(argv, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    return text


def main() -> None:
    stale = []
    for source in sorted((PACKAGE / "_async").glob("*.py")):
        target = PACKAGE / "_sync" / source.name
        if source.name in BY_HAND:
            continue
        text = convert(source, target)
        if "--check" not in sys.argv:
            target.write_text(text)
        elif not target.exists() or target.read_text() != text:
            stale.append(target.name)
    if stale:
        sys.exit(f"run sdk/python/tools/make_sync.py: {', '.join(stale)} differ from their sources")


if __name__ == "__main__":
    main()
