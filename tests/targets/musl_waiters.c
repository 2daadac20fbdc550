/* Threads that wait on two condition variables. Those of `gil` wake every 5 ms, as CPython's waiters do.
   It prints the start and the end of `gil`. Each thread is named after what it waits for. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static struct monitor {
    pthread_cond_t cond;
    pthread_mutex_t mutex;
} gil, other;

static void *wait_for(void *argument) {
    struct monitor *monitor = argument;
    pthread_mutex_lock(&monitor->mutex);
    for (;;) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_nsec += 5000000;
        until.tv_sec += until.tv_nsec / 1000000000 + (monitor == &gil ? 0 : 600);
        until.tv_nsec %= 1000000000;
        pthread_cond_timedwait(&monitor->cond, &monitor->mutex, &until);
    }
}

int main(void) {
    for (int count = 0; count < 16; count++) {
        pthread_t thread;
        pthread_create(&thread, NULL, wait_for, count % 4 ? &gil : &other);
        pthread_setname_np(thread, count % 4 ? "gil" : "lock");
    }
    printf("%p %p\n", (void *)&gil, (void *)(&gil + 1));
    fflush(stdout);
    pause();
}
