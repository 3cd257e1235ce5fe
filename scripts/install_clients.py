"""Install the four clients that tests/clients runs on task folders. Use the development environment's Python."""

import shutil
import subprocess
import sys
from pathlib import Path

HOME = Path(__file__).resolve().parent.parent / "tests" / "clients"

if __name__ == "__main__":
    shutil.rmtree(HOME / "site", ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", HOME / "site"]
    subprocess.run([*pip, "--requirement", HOME / "requirements.txt"], check=True)
    npm = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund", "--silent"]
    subprocess.run(npm, cwd=HOME, check=True)
