# plain-call THREAD FUNCTION FIRST SECOND: a call that leaves the vector registers alone. x86-64 only.
#
# On a processor with AMX, gdb before 14 can't write those registers, so its own calls fail halfway. A thread
# that is inside a system call of the C library doesn't need them restored. This is a single command, so gdb
# finishes it even if the attach program dies. It sets $returned and $result.

define plain-call
  # After an assignment, gdb selects whichever frame looks like the previously selected one. If that were an
  # outer frame, the next assignment would write to the stack instead of the register.
  set backtrace limit 1
  set $was_rax = $rax, $was_rbx = $rbx, $was_rcx = $rcx, $was_rdx = $rdx, $was_rsi = $rsi, $was_rdi = $rdi
  set $was_r8 = $r8, $was_r9 = $r9, $was_r10 = $r10, $was_r11 = $r11
  set $was_r12 = $r12, $was_r13 = $r13, $was_r14 = $r14, $was_r15 = $r15
  set $was_rbp = $rbp, $was_rsp = $rsp, $was_rip = $rip, $was_eflags = $eflags, $was_orig_rax = $orig_rax

  # Below the red zone. As with gdb's own calls, the function returns to a breakpoint on the stack.
  set $landing = ((long) $rsp - 256) & ~15
  set *(long *) ($landing - 8) = $landing
  eval "break *%lu", $landing
  set $orig_rax = -1, $rdi = $arg2, $rsi = $arg3, $rsp = $landing - 8, $rip = $arg1
  continue
  delete
  thread $arg0
  set $returned = (long) $rip == $landing, $result = $rax

  set $rax = $was_rax, $rbx = $was_rbx, $rcx = $was_rcx, $rdx = $was_rdx, $rsi = $was_rsi, $rdi = $was_rdi
  set $r8 = $was_r8, $r9 = $was_r9, $r10 = $was_r10, $r11 = $was_r11
  set $r12 = $was_r12, $r13 = $was_r13, $r14 = $was_r14, $r15 = $was_r15
  set $rbp = $was_rbp, $rsp = $was_rsp, $rip = $was_rip, $eflags = $was_eflags, $orig_rax = $was_orig_rax
end
