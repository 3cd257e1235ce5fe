name: onnxport smoke
description: Export, check and verify every model of a manifest.

inputs:
  manifest:
    description: The manifest's path.
    default: models.toml
  extras:
    description: Extras of onnxport to install, parted by commas or spaces (pytorch, timm, hf).
    default: ""
  environments:
    description: Names for `onnxport env install`, parted by commas or spaces.
    default: ""
  requirements:
    description: A requirements file with what your models' code imports.
    default: ""
  select:
    description: Run only the models whose names hold or match this.
    default: ""
  shard:
    description: Run part I of N, written I/N.
    default: ""
  jobs:
    description: How many models run at once.
    default: "1"
  out-dir:
    description: A folder to keep the exported models in.
    default: ""
  junit:
    description: Where to write a JUnit XML report.
    default: ""
  python-version:
    description: The Python to run onnxport with, 3.11 or newer.
    default: "3.11"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false  # the caller's later steps keep the Python that they had

    - name: Install onnxport
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
        ENVIRONMENTS: ${{ inputs.environments }}
        REQUIREMENTS: ${{ inputs.requirements }}
      run: |
        # In a container job this Python is not at the path that it was built for, and would not find its library.
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        venv="$RUNNER_TEMP/onnxport"
        "$PYTHON" -m venv "$venv"
        read -ra words <<< "${EXTRAS//[,$'\n']/ }"
        package="$GITHUB_ACTION_PATH${words[0]:+[$(IFS=,; echo "${words[*]}")]}"
        "$venv/bin/python" -m pip install --quiet ${REQUIREMENTS:+"--requirement=$REQUIREMENTS"} "$package"
        read -ra words <<< "${ENVIRONMENTS//[,$'\n']/ }"
        if [ "${#words[@]}" -gt 0 ]; then
          "$venv/bin/onnxport" env install -- "${words[@]}"
        fi

    - name: Run the smoke test
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        MANIFEST: ${{ inputs.manifest }}
        SELECT: ${{ inputs.select }}
        SHARD: ${{ inputs.shard }}
        JOBS: ${{ inputs.jobs }}
        OUT_DIR: ${{ inputs.out-dir }}
        JUNIT: ${{ inputs.junit }}
      run: |
        export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        summary=$(mktemp "$RUNNER_TEMP/summary.XXXXXX")
        # The runner must not take a model's name or message for a workflow command.
        token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$token"
        trap 'echo "::$token::"; cat "$summary" >> "$GITHUB_STEP_SUMMARY"' EXIT
        "$RUNNER_TEMP/onnxport/bin/onnxport" smoke "--jobs=$JOBS" "--markdown=$summary" \
          ${SELECT:+-k "$SELECT"} ${SHARD:+"--shard=$SHARD"} ${OUT_DIR:+"--out-dir=$OUT_DIR"} \
          ${JUNIT:+"--junit=$JUNIT"} -- "$MANIFEST" 2>&1
