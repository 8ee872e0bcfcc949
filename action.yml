name: kernelgate
description: Check a pull request's kernels against the PyTorch references on its base branch
branding:
  icon: check-circle
  color: green

inputs:
  token:
    description: Posts the comment, if it may write to pull requests. Empty posts none.
    default: ${{ github.token }}
  python:
    description: The Python, 3.11 or later, that has the packages which the kernels import.
    default: python3
  install:
    description: Install this version of kernelgate into that Python. "false" uses the one that it has.
    default: "true"
  working-directory:
    description: The folder that holds kernelgate.toml.
    default: .
  all:
    description: '"true" also runs the checks that the pull request does not affect.'
    default: "false"
  label:
    description: Keeps this job's comment apart from those of other jobs, as in a matrix.
    default: ""
  junit:
    description: A file to write JUnit XML to.
    default: ""
  url:
    description: A kernelgate server to judge on, in place of the runner.
    default: ""
  server-token:
    description: That server's token.
    default: ""

runs:
  using: composite
  # Inputs reach the scripts as variables, never as script text. -P keeps the checkout off Python's import path:
  # a pull request could add a pip.py or a kernelgate/ of its own.
  steps:
    - name: Install kernelgate
      if: inputs.install == 'true'
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: |
        "$PYTHON" -P "$GITHUB_ACTION_PATH/.ci/versions.py" > "$RUNNER_TEMP/kernelgate-versions.txt"
        "$PYTHON" -P -m pip install --quiet --constraint "$RUNNER_TEMP/kernelgate-versions.txt" "$GITHUB_ACTION_PATH"

    - name: Check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        PYTHON: ${{ inputs.python }}
        GITHUB_TOKEN: ${{ inputs.token }}
        SERVER_TOKEN: ${{ inputs.server-token }}
        ALL: ${{ inputs.all }}
        LABEL: ${{ inputs.label }}
        JUNIT: ${{ inputs.junit }}
        URL: ${{ inputs.url }}
      run: |
        options=(--ci ${LABEL:+"--label=$LABEL"} ${JUNIT:+"--junit=$JUNIT"} ${URL:+"--url=$URL"})
        if [ "$ALL" = true ]; then options+=(--all); fi
        if [ -n "$SERVER_TOKEN" ]; then export KERNELGATE_TOKEN="$SERVER_TOKEN"; fi
        exec "$PYTHON" -P -c 'from kernelgate_app.cli.main import main; main()' check "${options[@]}"
