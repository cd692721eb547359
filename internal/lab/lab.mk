.PHONY: demo bench bench-kube

demo: ## Run five hosts in namespaces, cut off a holder, and show the outage
	@go run ./internal/lab/demo

# ROWS=a,b picks rows (ROWS=list names them). QUICK=1 is a short smoke run.
bench: build build-bgp ## Measure vipd beside keepalived, and redraw docs/failover.svg
	@VIPD_BINARY=$${VIPD_BINARY:-$$PWD/bin/vipd} go run ./internal/lab/bench -rows '$(ROWS)' $(if $(QUICK),-quick)

bench-kube: ## Measure vipd-kube with a real API server
	@internal/lab/kube/test.sh bench
