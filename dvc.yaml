# deciderflow's pipeline, edition 2.
# The only statement of the pipeline's graph. The Prefect flow reads it too.
# The first three stages always run and write the same bytes when nothing has changed. Each later stage depends on
# its own file in out/inputs, so a parameter reruns only the stages that read it.
stages:
  inspect_library:
    cmd: deciderflow stage inspect_library
    always_changed: true
    outs:
      - out/library.json: {cache: false, persist: true}
  fetch_script:
    cmd: deciderflow stage fetch_script
    always_changed: true
    outs:
      - out/recipe.json: {cache: false, persist: true}
  validate_params:
    cmd: deciderflow stage validate_params
    always_changed: true
    deps: [data, out/library.json, out/recipe.json]
    outs:
      - out/params.json: {persist: true}
      - out/inputs: {cache: false, persist: true}
  prepare_data:
    cmd: deciderflow stage prepare_data
    deps: [out/inputs/prepare_data.json]
    outs: [out/data]
  check_gpu:
    cmd: deciderflow stage check_gpu
    deps: [out/inputs/check_gpu.json, out/data/train.arrow, out/data/unlabelled.arrow, out/data/questions.json]
    # Cached, so that a clone that has pulled the model needs no hardware that could train it.
    outs: [out/plan.json, out/hardware_checked]
  train:
    cmd: deciderflow stage train
    deps:
      - out/inputs/train.json
      - out/data/train.arrow
      - out/data/validation.arrow
      - out/data/unlabelled.arrow
      - out/data/questions.json
      - out/hardware_checked
    outs: [out/train]
  calibrate:
    cmd: deciderflow stage calibrate
    deps: [out/inputs/calibrate.json, out/train, out/data/validation.arrow, out/data/questions.json]
    outs: [out/model, out/calibration]
  evaluate:
    cmd: deciderflow stage evaluate
    deps: [out/inputs/evaluate.json, out/model, out/calibration, out/train, out/data]
    outs: [out/eval]
  register:
    cmd: deciderflow stage register
    always_changed: true
    deps: [out/model, out/eval]
    outs:
      - out/release.json: {cache: false, persist: true}
params:
  - out/params.json
metrics:
  - out/eval/metrics.json
plots:
  - Training loss: {x: step, y: {out/train/steps.json: loss}}
  - Learning rate: {x: step, y: {out/train/steps.json: lr}}
  - Validation: {x: step, y: {out/train/validations.json: [loss, accuracy]}}
