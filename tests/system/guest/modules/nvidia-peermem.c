/* Stands in for a further module that depends on nvidia.ko. */
#include "standin.h"

static int peerdirect_support;
module_param(peerdirect_support, int, 0444);

static int __init load(void) { return standin.fail_load ? -ENOMEM : 0; }
static void __exit unload(void) {}

module_init(load);
module_exit(unload);
