// Package shipped runs the builds, the image and the recipes with the programs
// that users run them with. Its tests are slow, and skip themselves unless
// `make test-package` runs them.
package shipped
