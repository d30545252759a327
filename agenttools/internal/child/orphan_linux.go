package child

import "syscall"

// endWithParent covers a parent that is killed before it can stop the program. The program is in
// a group of its own, so nothing else would reach one that ignores the end of its input.
func endWithParent(attr *syscall.SysProcAttr) {
	if attr.Pdeathsig == 0 {
		attr.Pdeathsig = syscall.SIGTERM
	}
}
