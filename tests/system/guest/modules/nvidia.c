/* Stands in for nvidia.ko in the test guest. It drives no hardware. */
#include "standin.h"
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

struct standin_switches standin;
EXPORT_SYMBOL(standin);
#define SWITCH(name) module_param_named(name, standin.name, bool, 0644)
SWITCH(fail_load);
SWITCH(stall_unload);
SWITCH(stall_open);
SWITCH(stall_release);
SWITCH(move_major);

static int preserve;
static char *temporary_path;
module_param_named(NVreg_PreserveVideoMemoryAllocations, preserve, int, 0);
module_param_named(NVreg_TemporaryFilePath, temporary_path, charp, 0);

/* Only the kernel can log under the kernel's facility. */
static int log_line(const char *line, const struct kernel_param *unused)
{
	pr_warn("%s\n", line);
	return 0;
}
module_param_call(log, log_line, NULL, NULL, 0200);

static const struct file_operations operations = {.owner = THIS_MODULE, .mmap = standin_mmap};
static int squatted;

void standin_major_freed(int major)
{
	if (standin.move_major && !squatted && !register_chrdev(major, "squatter", &operations))
		squatted = major;
}
EXPORT_SYMBOL(standin_major_freed);

static int show_params(struct seq_file *page, void *unused)
{
	seq_printf(page, "PreserveVideoMemoryAllocations: %d\n", preserve);
	return 0;
}

static int __init load(void)
{
	pr_info("NVRM: loading NVIDIA stand-in\n");
	proc_create_single("params", 0444, proc_mkdir("driver/nvidia", NULL), show_params);
	return register_chrdev(195, "nvidia", &operations);
}

static void __exit unload(void)
{
	if (squatted)
		unregister_chrdev(squatted, "squatter");
	unregister_chrdev(195, "nvidia");
	remove_proc_subtree("driver/nvidia", NULL);
}

module_init(load);
module_exit(unload);
