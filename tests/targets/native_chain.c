/* Known chains of calls, for native_chain.py. The `asm` after each call keeps it from becoming a jump. */
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALL(call) call; asm volatile("")
#define FUNCTION __attribute__((noinline))

static pthread_mutex_t taken = PTHREAD_MUTEX_INITIALIZER;

FUNCTION static void spin(long rounds) { for (volatile long i = 0; i < rounds; i++); }

FUNCTION void inner(long rounds) { CALL(spin(rounds)); }
FUNCTION void other(long rounds) { CALL(spin(rounds)); }

/* Its frame is larger than a perf sample, is mostly untouched, and is found by the frame pointer. */
FUNCTION static void middle(void (*callback)(void), int size) {
    volatile char room[size];
    room[0] = 0;
    CALL(callback());
}

FUNCTION void outer(void (*callback)(void)) { CALL(middle(callback, 200000)); }

FUNCTION static void take(void) {
    volatile char room[200];
    room[0] = 0;
    CALL(pthread_mutex_lock(&taken));
}

FUNCTION void hang(void) { CALL(take()); }
FUNCTION void hold(void) { pthread_mutex_lock(&taken); }

FUNCTION static void on_signal(int number) { CALL(take()); }
FUNCTION void hang_in_handler(void) { signal(SIGUSR1, on_signal); CALL(raise(SIGUSR1)); }

/* The C library's `syscall` calls nothing and has no frame. Rust's locks sleep in it. */
FUNCTION static void park(void) { static int word; CALL(syscall(SYS_futex, &word, 0, 0, 0)); }
FUNCTION void hang_in_leaf(void) { CALL(park()); }

FUNCTION static void *serve(void *_) { CALL(take()); return 0; }

void start_thread(void) {
    extern int pthread_setname_np(pthread_t, const char *);
    pthread_t thread;
    pthread_create(&thread, 0, serve, 0);
    pthread_setname_np(thread, "c-server");
}

FUNCTION void share(long rounds) {
#pragma omp parallel num_threads(2)
    { CALL(spin(rounds)); }
}
