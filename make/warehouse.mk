# Tables, SQL jobs and Python packages.
APT_PACKAGES += libpostgresql-jdbc-java python3-venv
IMAGE_TARGETS += stage-jdbc stage-uv
UNIT_TARGETS += unit-sql
E2E_TARGETS += e2e-warehouse-main
SLOW_TARGETS += e2e-warehouse
BENCH_TARGETS += bench-warehouse

stage-jdbc:
	install -CD --mode 644 --target-directory $(STAGE)/opt/tidepool/jdbc /usr/share/java/postgresql.jar

stage-uv: $(CACHE)/uv-$(UV_VERSION)/.done
	install -CD --target-directory $(STAGE)/opt/tidepool/uv $(<D)/bin/uv
	install -CD --mode 644 --target-directory $(STAGE)/opt/tidepool/uv $(<D)/uv-*.dist-info/licenses/*

# It runs in whatever image has Spark, so this is its makers' static build.
$(CACHE)/uv-%/.done:
	@rm -rf $(@D)
	@/usr/bin/python3 -m venv $(@D).pip
	@$(@D).pip/bin/pip install --quiet --target $(@D) --only-binary :all: --platform musllinux_1_1_$$(uname -m) uv==$*
	@rm -r $(@D).pip
	@touch $@

unit-sql: packages
	make/run-tests.sh semicolon cargo test --locked --workspace --exclude tidepool-e2e --test sql_script -- --ignored

e2e-warehouse-main: sandbox images $(CACHE)/connect-client/.done
	$(call e2e-test,warehouse,,main_path)

WAREHOUSE_NEEDS := $(CACHE)/connect-client/.done $(CACHE)/wheels/.done $(CACHE)/tpch/.done

e2e-warehouse: sandbox images $(WAREHOUSE_NEEDS) $(CACHE)/data-tools/.done $(CACHE)/postgresql/.done ## TPC-H, dbt, JDBC, PostgreSQL and pandas, or ONLY those so named (root, slow)
	$(call e2e-test,warehouse,,$(ONLY))

bench-warehouse: sandbox release-images $(WAREHOUSE_NEEDS) $(CACHE)/images/with-pandas.tar ## Python packages beside an image's, and TPC-H beside Spark's own Kubernetes mode (root, slow)
	$(call in-sandbox) cargo bench --locked --profile dev --package tidepool-e2e --bench warehouse

# What the tests' own index serves.
$(CACHE)/wheels/.done: $(CACHE)/python/.done
	@$(CACHE)/python/bin/pip download --quiet --only-binary :all: --dest $(@D) pandas==2.3.3 'pyarrow==21.*'
	@touch $@

$(CACHE)/images/with-pandas.tar: $(CACHE)/images/spark-4.3.0.tar $(CACHE)/wheels/.done
	@$(CACHE)/python/bin/pip install --quiet --upgrade --no-index --find-links $(CACHE)/wheels --target $@.site pandas pyarrow
	@$(IMAGE) packages $@ $< $@.site
	@rm -r $@.site

$(CACHE)/tpch/.done: | packages
	@/usr/bin/python3 -m venv --clear $(@D)
	@$(@D)/bin/pip install --quiet 'duckdb==2.*' 'tpchgen-cli==4.*'
	@touch $@

# For Debian's Python, like the Connect client.
$(CACHE)/data-tools/.done: $(CACHE)/python/.done
	@rm -rf $(@D)
	@$(CACHE)/python/bin/pip install --quiet --target $(@D) 'dbt-spark==1.10.*' 'dbt-core==1.10.*' nbclient ipykernel \
		pyspark-client==4.3.0 'pandas<3'
	@chmod -R a+rX $(@D)
	@touch $@

$(CACHE)/postgresql/.done:
	@$(call conda-create,$(@D),postgresql)
	@chmod -R a+rX $(@D)
	@touch $@
