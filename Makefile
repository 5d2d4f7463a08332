PYTHON ?= python3
MODEL ?= smollm2
BIN := .venv/bin
READY := .venv/.ready
TORCH := torch==2.13.0
CPU_INDEX ?= https://download.pytorch.org/whl/cpu
# It runs llama.cpp's Vulkan code on a CPU.
LAVAPIPE := $(if $(filter Linux,$(shell uname)),mesa-lavapipe)
QUESTION := Who maintains this model?

.PHONY: install hello test test-slow test-long lint bench llama.cpp clean

install: $(READY)

# Without a GPU, take PyTorch's CPU build if its index answers: the default one brings CUDA.
# pip would compile on one core. Like pip, pass over any file written for a newer Python.
$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	nvidia-smi >/dev/null 2>&1 \
	  || $(BIN)/pip install -q --no-compile --no-deps --retries 0 --timeout 15 --index-url $(CPU_INDEX) $(TORCH) \
	  || echo "PyTorch's CPU index did not answer; using the default index"
	$(BIN)/pip install -q --no-compile $(TORCH) -e '.[bench,dev,sign]'
	$(BIN)/python -m compileall -qq -j0 .venv/lib || true
	touch $@

hello: $(READY)
	$(BIN)/graftc examples/hello.graft --model $(MODEL)
	$(BIN)/graftld hello.gdelta --model $(MODEL) -o hello-model
	$(BIN)/graftcert run hello-model -o hello.gcert
	$(BIN)/graftcert verify hello.gcert --model hello-model --level G3
	@rm -rf build/base && mkdir -p build
	$(BIN)/graftld --undo hello --model hello-model -o build/base
	$(BIN)/python examples/ask.py "$(QUESTION)" build/base hello-model

# Most tests wait on one thread, so two workers with a thread each are faster than one with two.
# glibc is told to keep what is freed, or it faults in fresh pages for every large tensor.
test test-slow test-long: export MALLOC_MMAP_THRESHOLD_ := 33554432
test test-slow test-long: export MALLOC_TRIM_THRESHOLD_ := 1073741824
# A compile in place takes two threads all the same, and neither may spin while the other waits for a core.
test test-slow test-long: export GOMP_SPINCOUNT := 2000
test test-slow test-long: export OPENBLAS_THREAD_TIMEOUT := 12
test: MARKS := not slow and not long
test-slow: MARKS := slow and not long
test-long: MARKS := long
test test-slow test-long: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m '$(MARKS)'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) llama.cpp test-long
	rm -rf build/bench
	$(BIN)/python -m bench --model $(MODEL) $(if $(NHANES),--nhanes "$(NHANES)") \
	  $(if $(COUNTERFACT),--counterfact "$(COUNTERFACT)") $(if $(CLINC),--clinc "$(CLINC)") \
	  $(if $(ZSRE),--zsre "$(ZSRE)") $(if $(BFCL),--bfcl "$(BFCL)")

llama.cpp: .llama.cpp/bin/llama-server

.llama.cpp/bin/llama-server:
	@installer=$$(command -v micromamba || command -v mamba || command -v conda) \
	  || { echo "llama.cpp comes from conda-forge: install micromamba, mamba or conda first"; exit 1; }; \
	"$$installer" create -y -q -p "$(CURDIR)/.llama.cpp" --override-channels -c conda-forge 'llama.cpp=*=cpu*' $(LAVAPIPE)

clean:
	rm -rf build hello-model hello.gdelta hello.gcert
