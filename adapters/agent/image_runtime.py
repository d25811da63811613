"""Find out whether this node can run images, by having Apptainer run something."""

import logging
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

from clew.adapters.agent.supervision.images import exec_command

log = logging.getLogger(__name__)

_TRIAL_TIMEOUT_SECONDS = 20
_SYSTEM_DIRECTORIES = ("/usr", "/bin", "/lib", "/lib64")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_NETWORK_VARIABLES = (*_PROXY_VARIABLES, "SSL_CERT_FILE", "SSL_CERT_DIR")


def detect(run_as: str | None, work_dir: Path) -> str | None:
    """The path of an Apptainer that works. One that is merely installed may lack user namespaces."""
    runtime = shutil.which("apptainer")
    if runtime is None:
        return None
    if "," in str(work_dir) or ":" in str(work_dir):
        log.warning("This node takes no jobs with images: Apptainer cannot use a --work-dir with a comma or a colon.")
        return None
    try:
        _try(runtime, pwd.getpwnam(run_as or "nobody") if os.geteuid() == 0 else None)
    except (OSError, KeyError, subprocess.SubprocessError) as error:
        output = error.stderr.strip() if isinstance(error, subprocess.CalledProcessError) else ""
        log.warning("This node takes no jobs with images, because %s does not work: %s", runtime, output or error)
        return None
    log.info("Images run through %s.", runtime)
    return runtime


def environment(runtime: str) -> dict[str, str]:
    """Apptainer's own variables. Its helper programs may be installed beside it."""
    path = os.pathsep.join([os.path.dirname(runtime), os.environ.get("PATH", os.defpath)])
    return {"PATH": path} | {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}


def _try(runtime: str, account: pwd.struct_passwd | None) -> None:
    """Run the machine's own `true` in an empty image."""
    mounts = [f"--bind={path}" for path in _SYSTEM_DIRECTORIES if os.path.exists(path)]
    with tempfile.TemporaryDirectory(prefix="clew-image-") as empty:
        os.chmod(empty, 0o755)
        subprocess.run(
            exec_command(runtime, ["--no-home", *mounts], empty, ("true",)),
            env=environment(runtime),
            cwd="/",
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
            capture_output=True,
            text=True,
            check=True,
            timeout=_TRIAL_TIMEOUT_SECONDS,
        )
