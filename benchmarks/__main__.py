"""`make bench` runs every benchmark in turn, and `make bench ONLY="start history"` those that are named."""

import pkgutil
import subprocess
import sys
from pathlib import Path

modules = pkgutil.iter_modules([str(Path(__file__).parent)])
every = [module.name for module in modules if module.name not in ("__main__", "table")]
failed = []
for name in sys.argv[1:] or every:
    print(f"\n== {name} ==", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed.append(name)
sys.exit(f"These did not finish: {', '.join(failed)}." if failed else 0)
