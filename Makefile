PYTHON ?= python3
BIN := .venv/bin
# A distribution's Python is built with optimisations, which one from pyenv is not.
BENCH_PYTHON ?= $(or $(wildcard /usr/bin/python3),$(PYTHON))
BENCH := .venv/bench/bin
SEEDS ?= 2000
FUZZ_SECONDS ?= 20
MINUTES ?= 30
KUBERNETES ?= .venv/kubernetes

# Or each of the many nodes that the tests start would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help run test thorough check simulate known-seeds fuzz openapi faults slow-links disks clocks python windows upgrade hosts archive proxies dashboard etcd patroni kubernetes bench figures size load lab clean

run: .venv/.run  ## A three-node cluster on 127.0.0.1:7401-7403.
	$(BIN)/kvstore dev

test: .venv/.dev  ## Everything that is quick. tests/workers.py says why it has three workers.
	$(BIN)/pytest --numprocesses 3 --dist loadfile

thorough:  ## The same tests, with more seeds, crash points and data.
	THOROUGH=1 $(MAKE) test

check: .venv/.dev  ## Lint, format, types and layers.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

help:
	@awk -F ':.*## ' '/^[a-z]/ && NF == 2 {printf "%-12s%s\n", $$1, $$2}' Makefile

docs: .venv/.dev  ## Write the generated pages of docs/reference.
	$(BIN)/python -m docgen

simulate: .venv/.dev  ## More simulator seeds than `make test` has time for.
	$(BIN)/python -m tests.simulation --seeds $(SEEDS)

known-seeds: .venv/.dev  ## Finds the planted bugs' seeds again, after a change has moved them.
	$(BIN)/python -m tests.simulation.refresh_seeds

faults: .venv/.dev slow-links  ## Real clusters under random faults, with their clients' histories checked.
	$(BIN)/python -m tests.faults --minutes $(MINUTES)

slow-links: .venv/.dev  ## Real nodes on long, narrow links: latencies, and bytes sent against bytes written.
	$(BIN)/pytest --capture=no tests/faults/slow_links.py

disks: .venv/.dev  ## Real nodes on slow, hung, full and damaged disks.
	$(BIN)/pytest tests/faults/bad_disks.py

fuzz: .venv/.fuzz  ## Each parser under atheris. On Arm, it builds with clang and libclang-rt-dev.
	$(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS)

openapi: .venv/.dev  ## Schemathesis against a node, with more requests than `make test` has time for.
	OPENAPI_REQUESTS=$(or $(REQUESTS),200) $(BIN)/pytest tests/frontends/test_openapi.py

clocks: .venv/.dev  ## Real nodes on wrong clocks, in real time. Needs faketime and chronyd on PATH.
	$(BIN)/pytest --capture=no tests/cluster/clocks/real_time.py

python:  ## The clients and the command line on another Python, such as PYTHON=python3.14.
	$(PYTHON) -m venv --clear .venv/other
	.venv/other/bin/pip install --quiet --editable . attrs gevent hypothesis pydantic pytest
	.venv/other/bin/pytest tests/client tests/cli

windows: .venv/.dev  ## Every dependency has a wheel for Windows. Needs the package index.
	$(BIN)/pytest tests/windows_wheels.py

upgrade: .venv/.dev  ## A rolling upgrade from the last release, under load. Needs the git history.
	$(BIN)/pytest --capture=no tests/upgrade/from_last_release.py

hosts: .venv/.dev  ## Follows the guides to setting up, restoring and moving in, on network namespaces. Needs root, etcd and etcdctl.
	$(BIN)/pytest --capture=no tests/hosts/from_the_docs.py

archive: .venv/.dev  ## Restores from a directory and from S3. Needs root, and Debian's ceph-mon, ceph-osd and radosgw.
	$(BIN)/pytest --capture=no tests/backup/real_stores.py tests/hosts/from_a_bucket.py

proxies: .venv/.dev  ## The client tests through the configurations in docs/guides/proxies.md. Needs Debian's nginx and haproxy.
	$(BIN)/pytest tests/proxies/balancers.py
	$(BIN)/python -m pytest -rs -p tests.proxies.plugin --behind nginx tests/client
	$(BIN)/python -m pytest -rs -p tests.proxies.plugin --behind haproxy tests/client

dashboard: .venv/.dev  ## Every browser test, with those that `make test` has no time for. Needs Debian's chromium and nginx.
	$(BIN)/pytest -o 'python_files=*.py' tests/frontends/dashboard

etcd: .venv/.dev .venv/etcd/.installed  ## The suites of etcd3gw and tooz, etcdctl's commands, and a long comparison with etcd.
	@etcd --version | grep -Eq 'Version: 3\.([5-9]|[1-9][0-9])' || { echo 'this needs etcd and etcdctl 3.5.13 or later on PATH'; exit 1; }
	SUITES_PYTHON=.venv/etcd/bin/python ETCD_SEEDS=$(or $(ETCD_SEEDS),10) ETCD_REQUESTS=2000 \
		$(BIN)/pytest $(addprefix tests/frontends/etcd/,outside_suites.py real_etcdctl.py lost_majority.py test_differential.py)

patroni: .venv/.dev  ## Patroni on kvstore, through failovers. Needs Debian's patroni, python3-etcd and postgresql.
	$(BIN)/pytest --capture=no tests/frontends/etcd/real_patroni.py

kubernetes: .venv/.dev | $(KUBERNETES)/bin/kube-apiserver  ## Kubernetes' storage tests, and real API servers through failovers.
	PATH="$(abspath $(KUBERNETES))/bin:$$PATH" $(BIN)/pytest --capture=no tests/kubernetes/storage_suite.py tests/kubernetes/api_servers.py

$(KUBERNETES)/bin/kube-apiserver:
	tests/kubernetes/build.sh $(KUBERNETES)

bench: .venv/bench/.installed  ## Side by side with etcd. ROWS picks rows or groups; docs/reference/benchmarks.md has the rest.
	$(BENCH)/python -m bench $(ROWS)

figures: .venv/bench/.installed  ## Twelve minutes of `bench`, written into the docs even if a row fails.
	$(BENCH)/python -m bench --rounds 3 --other-rounds 1 --soak-seconds 5 $(or $(ROWS),--fresh --minutes 11.5); \
		status=$$?; $(BENCH)/python -m bench.page && exit $$status

size: .venv/bench/.installed  ## Ten million keys: rates, restarts, a backup, a new member, a shrink. Needs wrk and 40 GiB.
	$(BENCH)/python -m bench.size --keys $(or $(KEYS),10000000)

load: .venv/.bench  ## Checked load on URL, or on a local cluster. WEB=1 serves locust's page.
	$(BIN)/locust -f bench/locustfile.py --html kvstore-load.html --processes $(or $(WORKERS),2) \
		--users $(or $(USERS),30) --spawn-rate 100 $(if $(URL),--host '$(URL)') \
		$(if $(WEB),--class-picker,--headless --only-summary --run-time $(or $(TIME),30s)) $(FLAGS)

lab: .venv/.run  ## The classic algorithms beside ours, on the simulator. Writes kvstore-lab.html.
	$(BIN)/python -m bench.lab

clean:
	rm -rf .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/.run

.venv/.bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[bench]'
	touch $@ .venv/.run

.venv/bench/.installed: pyproject.toml
	$(BENCH_PYTHON) -m venv .venv/bench
	$(BENCH)/pip install --quiet --editable '.[bench]'
	touch $@

.venv/etcd/.installed: tests/frontends/etcd/suites.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/etcd
	.venv/etcd/bin/pip install --quiet --requirement $<
	touch $@

.venv/.fuzz: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	touch $@ .venv/.run
