# Each target installs what it needs into $(VENV) and builds under $(BUILD); none needs root.
#
#   make run [MATRIX=file.mtx]   solve a linear system with SciPy, eagerly and by replay
#   make test                    the C, Python and Rust tests
#   make test-all                those, and the ones that need PyTorch, TVM, PoCL or an installation
#   make test-older-torch        the PyTorch tests again, on PyTorch 2.11
#   make test-clang              the C tests, built by Clang
#   make lint                    formatters, linters and the type checker
#   make sanitize                the C tests under ASan+UBSan, then under TSan
#   make bench [ARGS=--json]     the figures of docs/performance.md
#   make wheel                   a manylinux wheel, in dist/
#   make gpu-check               on a machine with a GPU: uses its own Python, and no network
#
# VENV=folder names another environment; with INSTALL=no it is used as it is.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
DIST ?= dist
CLANG ?= clang
INSTALL ?= yes
JOBS ?= $(shell nproc)

venv := $(abspath $(VENV))
older_torch := $(venv)/older-torch
build := $(abspath $(BUILD))
needs = $(if $(filter yes,$(INSTALL)),$(venv)/.installed-$(1))
cuda = $$($(venv)/bin/python -c 'import nvidia.cu13 as c; print(c.__path__[0])')
in_venv := PATH="$(venv)/bin:$$PATH"
with_package := $(in_venv) RLN_BUILD_DIR="$(build)" PYTHONPATH="$(build)/python"
with_tests = -DRLN_WERROR=ON -DRLN_BUILD_TESTS=ON -DRLN_CUDA_INCLUDE_DIR="$(cuda)/include"
ctest := $(in_venv) ctest --output-on-failure --no-tests=error --timeout 300 -j$(JOBS)
pytest := -m pytest -n$(JOBS) --dist=loadfile
cargo_workspace := --manifest-path rust/Cargo.toml --workspace

# $(call compile,folder,options)
define compile
@test -d "$(1)" || echo "Building in $(1)" >&2
@$(in_venv) cmake -S . -B "$(1)" -G Ninja --log-level=WARNING -Wno-unused-cli \
  -DPython_EXECUTABLE="$(venv)/bin/python" -DPython3_EXECUTABLE="$(venv)/bin/python" $(2) >/dev/null
@$(in_venv) cmake --build "$(1)" -j$(JOBS) -- --quiet >&2
endef

# $(call with_cargo,commands): without cargo a developer goes on, and CI fails.
define with_cargo
@if command -v cargo >/dev/null; then $(1); \
else echo "cargo was not found: the Rust crates are left out"; test -z "$$CI"; fi
endef

.PHONY: run build test test-all test-older-torch test-clang lint sanitize bench wheel gpu-check clean
.NOTPARALLEL:

run: $(call needs,run)
	$(call compile,$(build)/run,-DRLN_BUILD_PYTHON=ON)
	@$(in_venv) PYTHONPATH="$(build)/run/python" python examples/cg/main.py $(ARGS) \
	  $${MATRIX:+-- "$$MATRIX"}

build: $(call needs,test)
	$(call compile,$(build),-DRLN_BUILD_PYTHON=ON $(with_tests))

test: build
	$(ctest) --test-dir "$(build)"
	$(with_package) python $(pytest) tests/python
	$(call with_cargo,$(in_venv) cargo test --manifest-path rust/Cargo.toml)

test-all: test $(call needs,full)
	$(with_package) python $(pytest) tests/released
	$(with_package) python $(pytest) tests/integration
	$(with_package) python $(pytest) tests/install

test-older-torch: build $(older_torch)/.installed
	$(with_package) "$(older_torch)/bin/python" $(pytest) tests/integration/test_*torch*.py

test-clang: $(call needs,test)
	$(call compile,$(build)/clang,-DRLN_BUILD_PYTHON=ON $(with_tests) \
	  -DCMAKE_C_COMPILER=$(CLANG) -DCMAKE_CXX_COMPILER=$(subst clang,clang++,$(CLANG)))
	$(ctest) --test-dir "$(build)/clang"

lint: build $(call needs,lint)
	git ls-files -z '*.[ch]' '*.cc' '*.[ch]pp' '*.cu' | $(in_venv) xargs -0 clang-format -n --Werror
	$(in_venv) ruff format --check
	$(in_venv) ruff check
	$(in_venv) mypy
	git ls-files -z '*.c' '*.cc' '*.cpp' | \
	  $(in_venv) xargs -0 -n8 -P$(JOBS) clang-tidy --quiet -p "$(build)"
	$(call with_cargo,cargo fmt --manifest-path rust/Cargo.toml --all --check && \
	  cargo clippy $(cargo_workspace) --all-targets -- -D warnings)

# GCC 12's leak checker guesses the size of a loaded library's thread-local block, and can crash.
sanitize: export ASAN_OPTIONS := intercept_tls_get_addr=0:$(ASAN_OPTIONS)
sanitize: $(call needs,test)
	$(call compile,$(build)/asan,$(with_tests) '-DRLN_SANITIZE=$(address_and_undefined)')
	$(ctest) --test-dir "$(build)/asan"
	$(call compile,$(build)/tsan,$(with_tests) -DRLN_SANITIZE=thread)
	$(ctest) --test-dir "$(build)/tsan"
address_and_undefined := address,undefined

bench: build $(call needs,full)
	@$(with_package) python bench/main.py $(ARGS)

wheel: $(call needs,wheel)
	rm -rf "$(build)/wheel"
	$(in_venv) python -m pip wheel --quiet --no-build-isolation --wheel-dir "$(build)/wheel" .
	$(in_venv) auditwheel repair --wheel-dir "$(DIST)" "$(build)"/wheel/*.whl

gpu-check:
	$(PYTHON) tests/gpu/main.py $(ARGS)

clean:
	rm -rf "$(build)" dist rust/target

$(venv)/bin/python:
	$(PYTHON) -m venv "$(venv)"

$(venv)/.installed-%: $(wildcard requirements/*.txt) | $(venv)/bin/python
	@echo "Installing requirements/$*.txt into $(VENV)" >&2
	@"$(venv)/bin/python" -m pip install --quiet -r requirements/$*.txt >&2
	@touch "$@"

$(older_torch)/.installed: requirements/older-torch.txt | $(venv)/bin/python
	@echo "Installing $< into $(@D)" >&2
	@"$(venv)/bin/python" -m venv "$(@D)"
	@"$(@D)/bin/python" -m pip install --quiet -r $< >&2
	@touch "$@"
