# Every target installs what it needs into DEPS first. To build against your own libraries, use cmake directly.
#
#   make               build the library, the tandem program and the examples into build/bin
#   make build         build only TARGET, such as test_planner
#   make run           run the example classifier, split between two devices
#   make classify      name what PHOTO shows, with pretrained ResNet-50 (downloads it)
#   make chat          chat with SmolLM2, or with MODEL, a name on Hugging Face or a folder (ARGS=--help lists options)
#   make triton        serve the example classifier in NVIDIA's Triton, on loopback (ARGS go to tritonserver)
#   make install       install the library, its headers, its plugins and the program under PREFIX (default /usr/local)
#   make wheel         build the Python package into dist, for PYTHON
#   make test          run the tests
#   make test-python   build the Python package into build/python, and test it (ARGS go to pytest)
#   make test-ray      serve a model on a local Ray, in a network namespace of its own, and kill a replica
#   make test-install  install the library and the Python package outside the checkout, and run a model with each
#   make test-package  install in every way outside the checkout, and run models there (downloads PyTorch; ARGS go to pytest)
#   make lint          check formatting, and run clang-tidy, ruff, mypy and Biome
#   make format        format all C++, Python and JavaScript
#   make sanitize      run the tests under ASan and UBSan, and the executor's under TSan (WHOLE=1 adds the longest)
#   make fuzz          fuzz each parser with libFuzzer, ASan and UBSan, for ten minutes (ARGS go to tools/fuzz)
#   make test-neon     cross-compile for Arm, and test the CPU's kernels under QEMU (needs Debian; ARGS pick the tests)
#   make test-cudnn    have cuDNN plan whole networks for every described GPU (needs the CUDA Toolkit, and no GPU)
#   make gpu-bundle    pack what tools/gpu-check needs into build/gpu-check.tar.gz (needs the CUDA Toolkit)
#   make rehearse      try that check without a GPU, from the bundle (ARGS go to tools/gpu-check)
#   make test-browser  try the --html page in Firefox and --dot in Graphviz (ARGS go to pytest)
#   make test-server   drive the example server with tritonclient and curl (ARGS go to pytest)
#   make soak          send it 100,000 requests, and check the answers and its memory (ARGS go to tests/server/soak.py)
#   make test-triton   drive the back end in the real Triton, over HTTP and gRPC (ARGS go to pytest)
#   make test-triton-long the same with ResNet-50, MiniLM and a decoder, and with 50 loads under load
#   make test-provider run models in ONNX Runtime through the provider (ARGS go to pytest)
#   make soak-batches  send 100,000 batched requests from Python, and check the answers and the memory
#   make test-models   compare real networks with ONNX Runtime (downloads them; ARGS go to pytest)
#   make test-families the same for one network of each family, and tiny decoders of each form
#   make test-architectures the same for small networks of 40 architectures, from both of PyTorch's exporters
#   make bench         time them beside ONNX Runtime, OpenVINO and llama.cpp (ARGS go to bench/compare.py)
#   make bench-decoding time only a language model, beside ONNX Runtime and llama.cpp (ARGS go to bench/decoding.py)
#   make bench-splitting plan decoders of up to 33 billion parameters under a budget, beside splits by hand
#   make bench-launches count the launches and bytes of plans for a GPU, which need not be there
#   make bench-operators time every operator beside ONNX Runtime (ARGS go to bench/operators.py)
#   make bench-published time published models of other kinds beside ONNX Runtime (ARGS go to bench/published.py)
#   make bench-batches time batches of sentences beside ONNX Runtime, and of decoding states (ARGS go to bench/batches.py)
#   make bench-pipelines time chains that are split over the CPU and sim, beside either alone
#   make bench-provider time five networks through the provider, beside Tandem alone (ARGS go to bench/provider.py)
#   make bench-planner check predictions and overlap by the clock; with TANDEM_CORPUS, also the packer and the search
#   make bench-scaling time the program on graphs of 10,000 and 100,000 nodes (ARGS go to bench/scaling.py)
#   make clean         remove the build, and keep the dependencies
#
# test-models and bench also compare with TVM if given TANDEM_TVM_PYTHON=PATH, a Python that has a TVM up to 0.19,
# or THIRD_PARTY_TVM=1, which installs a build that is not Apache's. See docs/tvm.md.

DEPS ?= .deps
PYTHON ?= python3
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
ARGS ?=
TARGET ?= all
WHOLE ?=
PHOTO ?=
MODEL ?=
PREFIX ?= /usr/local

comma := ,
deps := $(abspath $(DEPS))
export CCACHE_DIR ?= $(deps)/ccache
export CCACHE_BASEDIR := $(CURDIR)
export TANDEM_MODELS ?= $(deps)/models
export TANDEM_LLAMA_PYTHON := $(deps)/llama/bin/python
ifeq ($(THIRD_PARTY_TVM),1)
export TANDEM_TVM_PYTHON := $(deps)/tvm/bin/python
tvm_stamp := $(DEPS)/tvm.stamp
endif

# Each of these runs the command after it with one group's programs first on the PATH.
with_build := PATH="$(deps)/build/bin:$$PATH"
with_lint := PATH="$(deps)/lint/bin:$$PATH"
reference_python := "$(deps)/reference/bin/python" -E -s

toolchain := -DCMAKE_PREFIX_PATH="$(deps)/build" -DCMAKE_CXX_COMPILER="$(deps)/build/bin/g++" \
	-DCMAKE_CXX_COMPILER_LAUNCHER=ccache

# $(call configure,FOLDER,FLAGS) and $(call compile,FOLDER,TARGETS)
configure = $(with_build) cmake -S . -B $(1) -G Ninja $(toolchain) $(CMAKE_FLAGS) $(2) >/dev/null
compile = $(with_build) cmake --build $(1) --parallel $(JOBS) --target $(2) -- -k 0
ctest = $(with_build) ctest --test-dir $(1) --parallel $(JOBS) --output-on-failure --no-tests=error

# The kernels ask for -O3 themselves; elsewhere it only costs build time. Sanitizers make GCC warn falsely.
optimised := -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
shipped := $(optimised) -DTANDEM_DEPS="$(deps)"
sanitized = -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG="-Og -g1" -DTANDEM_WERROR=OFF -DTANDEM_SANITIZE=$(1)

.PHONY: all build run classify test lint format sanitize sanitize-address sanitize-thread fuzz test-neon test-cudnn gpu-bundle rehearse test-browser test-server soak test-models bench bench-operators bench-planner bench-scaling clean configured program FORCE
.PHONY: chat bench-decoding bench-launches bench-published bench-splitting test-architectures test-families test-install install wheel wheel-toolchain test-package test-python test-ray python-package python-site python-configured
.PHONY: triton test-triton test-triton-long test-provider bench-provider bench-batches bench-pipelines soak-batches
test-python test-server test-models test-package: export TANDEM_CACHE_DIR = $(CURDIR)/build/gpu-cache
.NOTPARALLEL:
.SILENT:

all: configured
	$(call compile,build,tandem tandem_shared integrations examples)

build: configured
	$(call compile,build,$(TARGET))

run: configured
	$(call compile,build,digits)
	build/bin/digits examples/digits

classify: configured $(DEPS)/reference.stamp
	$(call compile,build,classify)
	$(reference_python) -m examples.classify.prepare build/photo $(if $(PHOTO),"$(PHOTO)")
	build/bin/classify build/photo/model.onnx build/photo/labels.txt build/photo/photo.ppm

chat: python-site $(DEPS)/reference.stamp
	PYTHONPATH=build/site exec "$(deps)/reference/bin/python" -s -m examples.chat $(if $(MODEL),"$(MODEL)") $(ARGS)

# Triton loads the system's libstdc++, which only the installed libraries are made for.
triton test-triton test-triton-long: export TRITONSERVER = $(deps)/tritonserver/pytriton/tritonserver/bin/tritonserver

triton: python-site $(DEPS)/tritonserver.stamp
	rm -rf build/triton && mkdir -p build/triton/digits/1
	cp examples/digits/model.json examples/digits/model.safetensors build/triton/digits/1
	printf '%s\n' 'backend: "tandem"' 'parameters { key: "remap" value { string_value: "cuda=sim" } }' \
		>build/triton/digits/config.pbtxt
	exec "$$TRITONSERVER" --backend-directory build/site/tandem/lib --model-repository build/triton \
		--http-address 127.0.0.1 --grpc-address 127.0.0.1 --metrics-address 127.0.0.1 $(ARGS)

install: program
	$(call compile,build,tandem_shared integrations)
	$(with_build) cmake --install build --prefix "$(PREFIX)" --strip

wheel:
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) "$(PYTHON)" -m pip wheel --no-deps --wheel-dir dist .

test: configured $(DEPS)/onnx.stamp
	$(call compile,build,all)
	$(call ctest,build)

test-python: python-package
	$(call compile,build,python_test_libraries)
	"$(deps)/python/bin/python" -E -s -m pytest tests/python $(ARGS)

test-ray: python-package $(DEPS)/ray.stamp
	unshare --map-root-user --net "$(deps)/ray/bin/python" -E -s -m pytest tests/ray_serve $(ARGS)

lint: python-configured $(DEPS)/lint.stamp
	$(with_lint) python tools/lint --build build --jobs $(JOBS)

format: $(DEPS)/lint.stamp
	$(with_lint) python tools/lint --format

sanitize: sanitize-address sanitize-thread

sanitize-address: build/.toolchain $(DEPS)/onnx.stamp
	$(call configure,build/address,$(call sanitized,address$(comma)undefined))
	$(call compile,build/address,all)
	$(call ctest,build/address) --label-exclude $(if $(WHOLE),part,whole)

sanitize-thread: build/.toolchain
	$(call configure,build/thread,$(call sanitized,thread))
	$(call compile,build/thread,test_runtime)
	build/thread/bin/test_runtime "[executor]"

# Clang takes GCC's C++ library, which the dependencies were built with.
ask_gcc = $$("$(deps)/build/bin/g++" -print-$(1))
fuzzed = -DCMAKE_CXX_COMPILER="$(deps)/fuzz/bin/clang++-22" -DTANDEM_CUDA=OFF \
	-DCMAKE_CXX_FLAGS="--gcc-install-dir=$$(dirname $(call ask_gcc,libgcc-file-name)) --sysroot=$(call ask_gcc,sysroot)" \
	-DCMAKE_CXX_FLAGS_DEBUG="-O1 -g1 -idirafter$(deps)/build/include"

fuzz: build/.toolchain $(DEPS)/fuzz.stamp $(DEPS)/onnx.stamp
	$(call configure,build/fuzz,$(call sanitized,address$(comma)undefined$(comma)fuzzer-no-link) $(fuzzed))
	$(call compile,build/fuzz,fuzzer)
	ASAN_SYMBOLIZER_PATH="$(deps)/fuzz/bin/llvm-symbolizer-22" "$(PYTHON)" tools/fuzz $(ARGS)

# Only the kernels are optimised as in a release.
for_arm = --toolchain cmake/arm_toolchain.cmake -DTANDEM_CROSS_DEPS="$(deps)" -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
	-DCMAKE_CXX_FLAGS_RELEASE="-Og -DNDEBUG" -DTANDEM_CUDA=OFF

# $(call emulate,INSTRUCTIONS,PROGRAM,TESTS). The sim's awkward orders would only run the same kernels again.
emulate = TANDEM_TEST_INSTRUCTIONS=$(1) TANDEM_TEST_ORDERS=0 "$(deps)/cross/bin/qemu-execve-aarch64" -cpu $(cpu_with_$(1)) \
	-L "$(deps)/arm/aarch64-conda-linux-gnu/sysroot" build/neon/bin/$(2) $(if $(ARGS),--allow-running-no-tests $(ARGS),$(3))
cpu_with_NEON_WITHOUT_AES := cortex-a72
cpu_with_NEON_BF16 := max,sve=off,sme=off,pauth=off

# Dot products of bytes change only the quantised kernels. QEMU cannot start a thread in the child of a fork.
test-neon: build/.toolchain $(DEPS)/cross.stamp $(DEPS)/arm.stamp
	$(with_build) cmake -S . -B build/neon -G Ninja $(for_arm) $(CMAKE_FLAGS) >/dev/null
	$(call compile,build/neon,test_kernels test_runtime)
	status=0; \
	$(call emulate,NEON_WITHOUT_AES,test_kernels,"~*fork*") || status=1; \
	$(call emulate,NEON_WITHOUT_AES,test_runtime,"[conformance]$(comma)[threads]") || status=1; \
	$(call emulate,NEON_BF16,test_kernels,"[simd]") || status=1; \
	$(call emulate,NEON_BF16,test_runtime,"[conformance]$(comma)[quantized]") || status=1; \
	exit $$status

test-cudnn: configured
	$(call compile,build,test_cudnn)
	build/bin/test_cudnn "[whole]"

gpu-bundle: python-site $(DEPS)/onnx.stamp
	$(call compile,build,gpu_bundle)

rehearse: gpu-bundle $(DEPS)/reference.stamp
	"$(deps)/reference/bin/python" tools/gpu-check --rehearse build $(ARGS)

test-browser: program $(DEPS)/browser.stamp
	PATH="$(deps)/browser/bin:$$PATH" python -E -s -m pytest tests/browser $(ARGS)

test-server: configured $(DEPS)/server.stamp
	$(call compile,build,tandem-server server_test_libraries)
	PATH="$(deps)/server/bin:$$PATH" python -E -s -m pytest -q tests/server $(ARGS)

test-triton: python-site $(DEPS)/tritonserver.stamp $(DEPS)/triton.stamp
	"$(deps)/triton/bin/python" -E -s -m pytest -q tests/triton $(ARGS)

test-triton-long: python-site $(DEPS)/tritonserver.stamp $(DEPS)/triton.stamp $(DEPS)/reference.stamp
	PYTHONPATH=build/site "$(deps)/reference/bin/python" -s -m tests.triton.networks build/triton-networks
	"$(deps)/triton/bin/python" -E -s -m pytest -s tests/triton/long_form.py $(ARGS)

test-provider: python-site $(DEPS)/reference.stamp $(DEPS)/onnx.stamp
	TANDEM_ONNX_TESTS="$(deps)/onnx/onnx/backend/test/data/node" \
		$(reference_python) -m pytest -q -o pythonpath=". build/site" tests/provider $(ARGS)

soak: configured $(DEPS)/server.stamp
	$(call compile,build,tandem-server soak_leak)
	"$(deps)/server/bin/python" -E -s tests/server/soak.py $(ARGS)

soak-batches: python-package
	PYTHONPATH=build/python "$(deps)/python/bin/python" -s -m tests.python.soak $(ARGS)

# Only the installed package can share a process with another version of protobuf, such as PyTorch's.
python-site: program python-package
	$(call compile,build,integrations)
	rm -rf build/site && mkdir build/site && cp -R python/tandem build/site
	$(with_build) cmake --install build --component python --prefix build/site --strip >/dev/null

test-models: python-site $(DEPS)/reference.stamp $(DEPS)/converters.stamp $(tvm_stamp)
	$(call compile,build,python_test_libraries)
	$(reference_python) -m pytest -ra -o pythonpath=". build/site '$(deps)/converters'" tests/models $(ARGS)

test-architectures: python-site $(DEPS)/reference.stamp
	$(reference_python) -m pytest -ra -o pythonpath=". build/site" tests/architectures $(ARGS)

test-families: python-site $(DEPS)/reference.stamp
	$(reference_python) -m pytest -q -o pythonpath=". build/site" -m family -k "one_device or heavy_work or not networks" \
		tests/models/test_networks.py tests/models/test_decoders.py tests/models/test_whisper.py $(ARGS)

test-install: $(DEPS)/python.stamp
	DEPS="$(deps)" JOBS=$(JOBS) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) \
		"$(deps)/python/bin/python" -E -s -m pytest -q tests/package/test_from_checkout.py $(ARGS)

# The system's Python has the oldest libstdc++, so it is preferred where it can make a virtual environment.
test-package: PYTHON = $(shell /usr/bin/python3 -c 'import ensurepip, pip' 2>/dev/null && echo /usr/bin/python3 || echo python3)
test-package: $(DEPS)/neighbours.stamp
	DEPS="$(deps)" JOBS=$(JOBS) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) PYTHONPATH="$(deps)/neighbours" \
		"$(PYTHON)" -m pytest tests/package $(ARGS)

bench: python-site $(DEPS)/reference.stamp $(DEPS)/llama.stamp $(tvm_stamp)
	$(reference_python) -m bench.compare $(ARGS)

bench-decoding: python-site $(DEPS)/reference.stamp $(DEPS)/llama.stamp
	$(reference_python) -m bench.decoding $(ARGS)

bench-splitting: program $(DEPS)/reference.stamp
	$(reference_python) -m bench.splitting

bench-launches: program $(DEPS)/reference.stamp
	$(reference_python) -m bench.launches $(ARGS)

bench-operators: python-site $(DEPS)/reference.stamp
	PYTHONPATH=build/site "$(deps)/reference/bin/python" -s -m bench.operators $(ARGS)

bench-published: python-site $(DEPS)/reference.stamp
	$(reference_python) -m bench.published $(ARGS)

bench-batches: python-site $(DEPS)/reference.stamp
	PYTHONPATH=build/site "$(deps)/reference/bin/python" -s -m bench.batches $(ARGS)

bench-pipelines: program $(DEPS)/reference.stamp
	$(reference_python) -m bench.pipelines $(ARGS)

bench-provider: python-site $(DEPS)/reference.stamp
	PYTHONPATH=build/site "$(deps)/reference/bin/python" -s -m bench.provider $(ARGS)

bench-planner: program $(DEPS)/reference.stamp
	status=0; for check in $(if $(TANDEM_CORPUS),packing placing) predictions branches; do \
		$(reference_python) -m bench.$$check || status=1; done; exit $$status

bench-scaling: program python-package
	"$(deps)/python/bin/python" -E -s -m bench.scaling $(ARGS)

clean:
	rm -rf build dist

program: configured
	$(call compile,build,tandem)

python-package: python-configured
	$(call compile,build,tandem_python)

configured: build/.toolchain $(DEPS)/baseline.stamp $(DEPS)/onnxruntime.stamp
	$(call configure,build,$(shipped) -DTANDEM_PYTHON=OFF -DTANDEM_WHEEL=OFF)

python-configured: build/.toolchain $(DEPS)/baseline.stamp $(DEPS)/onnxruntime.stamp $(DEPS)/python.stamp
	$(call configure,build,$(shipped) -DTANDEM_PYTHON=ON -DTANDEM_WHEEL=ON -DPython_EXECUTABLE="$(deps)/python/bin/python")

# cuDNN's frontend is wanted only where there is a CUDA Toolkit.
cuda_toolkit := $(shell command -v "$${CUDACXX:-nvcc}" || command -v /usr/local/cuda/bin/nvcc)
toolchain_stamps := $(DEPS)/build.stamp $(if $(cuda_toolkit),$(DEPS)/cudnn.stamp)

# CMake remembers where it found things, so it must forget when the toolchain is installed anew.
build/.toolchain: $(toolchain_stamps)
	rm -f build/CMakeCache.txt build/address/CMakeCache.txt build/thread/CMakeCache.txt build/fuzz/CMakeCache.txt
	mkdir -p build && touch $@

# For tools/wheel_backend.py, which gives each line to CMake.
wheel-toolchain: $(toolchain_stamps) $(DEPS)/baseline.stamp $(DEPS)/onnxruntime.stamp $(DEPS)/headers.stamp
	printf '%s\n' $(toolchain) $(CMAKE_FLAGS) $(shipped)

$(DEPS)/llama.stamp: $(DEPS)/build.stamp FORCE
	$(with_build) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) CMAKE_ARGS=-DLLAVA_BUILD=OFF \
		"$(PYTHON)" tools/setup --into "$(deps)" llama >&2

$(DEPS)/%.stamp: FORCE
	"$(PYTHON)" tools/setup --into "$(deps)" $* >&2
