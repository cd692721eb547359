# Packages, installation and the tests in a guest. The Makefile includes this.

ifndef VERSION
VERSION := $(shell packaging/version.sh)
endif
PREFIX ?= /usr/local
PACKAGES := vipd vipd-kube vipd-bgp

.PHONY: package install install-kube install-bgp test-package test-vm

package: ## Write deb, rpm and tar.gz for amd64 and arm64 to dist/; PACKAGES=vipd leaves out vipd-kube and vipd-bgp
	rm -rf dist
	for package in $(PACKAGES); do packaging/build.sh $$package dist '$(VERSION)' amd64 arm64 || exit; done

install: build ## Install under DESTDIR and PREFIX
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install.sh vipd bin/vipd '$(VERSION)'

install-kube: build-kube ## Install vipd-kube under DESTDIR and PREFIX
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install.sh vipd-kube bin/vipd-kube '$(VERSION)'

install-bgp: build-bgp ## Install vipd-bgp under DESTDIR and PREFIX
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install.sh vipd-bgp bin/vipd-bgp '$(VERSION)'

test-package: ## Build the packages from two clones, compare them and run lintian
	packaging/check.sh

# $(value) keeps the $ of a regular expression from make.
test-vm: ## Run the tests that need a QEMU guest; PKG and RUN pick some
	internal/lab/vm/test.sh '$(value RUN)' $(PKG)
