/* Stands in for nvidia-uvm.ko: a dynamic major, no node of its own, and a fatal flag that only
 * unloading clears.
 */
#include "standin.h"

static bool fatal;
static int uvm_perf_prefetch_threshold = 51;
static char *uvm_page_table_location;
module_param(fatal, bool, 0644);
module_param(uvm_perf_prefetch_threshold, int, 0444);
module_param(uvm_page_table_location, charp, 0444);

/* msleep cannot be interrupted, which puts the caller in state D. */
static noinline int stall(const bool *switched_on)
{
	while (READ_ONCE(*switched_on))
		msleep(100);
	return 0;
}

static int open_node(struct inode *node, struct file *file) { return fatal ? -EIO : stall(&standin.stall_open); }
/* Only a process whose name begins with "!" stalls here, so that gpudoctor can still look. */
static int release_node(struct inode *node, struct file *file) { return current->comm[0] == '!' ? stall(&standin.stall_release) : 0; }

static const struct file_operations operations = {
	.owner = THIS_MODULE, .open = open_node, .release = release_node, .mmap = standin_mmap};
static int major;

static int __init load(void)
{
	major = standin.fail_load ? -ENOMEM : register_chrdev(0, "nvidia-uvm", &operations);
	return min(major, 0);
}

static void __exit unload(void)
{
	stall(&standin.stall_unload);
	unregister_chrdev(major, "nvidia-uvm");
	standin_major_freed(major);
}

module_init(load);
module_exit(unload);
