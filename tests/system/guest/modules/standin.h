/* What the stand-in nvidia_uvm asks of the stand-in nvidia, whose switches outlive a reload. */
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/module.h>

struct standin_switches {
	bool fail_load, stall_unload, stall_open, stall_release, move_major;
};
extern struct standin_switches standin;
void standin_major_freed(int major);

static inline int standin_mmap(struct file *file, struct vm_area_struct *area) { return 0; }

MODULE_VERSION(DRIVER_VERSION);
MODULE_LICENSE("Dual MIT/GPL");
