/* Planted faults, which prove that the sanitizer runs fail on a leak or a race. */
#include <criterion/criterion.h>

#include <pthread.h>
#include <stdlib.h>

static void *volatile only_pointer;
static volatile int unguarded;

static void *leak_and_race(void *unused)
{
    only_pointer = malloc(64);
    only_pointer = NULL;
    unguarded++;
    return unused;
}

Test(canary, leaks_and_races)
{
    pthread_t threads[2];

    for (int i = 0; i < 2; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, leak_and_race, NULL), 0);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
}
