# Packages, installation and the tests in a guest. The Makefile includes this.

ifndef VERSION
VERSION := $(shell packaging/version.sh)
endif
PREFIX ?= /usr/local

.PHONY: package install test-package test-vm

package: ## Write deb, rpm and tar.gz for amd64 and arm64 to dist/
	rm -rf dist
	packaging/build.sh dist '$(VERSION)' amd64 arm64

install: build ## Install under DESTDIR and PREFIX
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install.sh bin/vipd '$(VERSION)'

test-package: ## Build the packages from two clones, compare them and run lintian
	packaging/check.sh

# $(value) keeps the $ of a regular expression from make.
test-vm: ## Run the tests that need a QEMU guest; PKG and RUN pick some
	internal/lab/vm/test.sh '$(value RUN)' $(PKG)
