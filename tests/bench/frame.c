#include "frame/clock.h"
#include "frame/must.h"
#include "frame/pattern.h"
#include "frame/report.h"
#include "frame/trace.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

TestSuite(frame, .timeout = 60);

Test(frame, sizes_read_back_exactly)
{
    const size_t sizes[] = {1, 1023, 1024, 1025, 3 << 20, (1 << 20) + 1024, (size_t)1 << 40};

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
        cr_assert_eq(parse_size(NULL, size_text(sizes[i]).text), sizes[i]);
    cr_assert_str_eq(size_text(3 << 20).text, "3M");
    cr_assert_eq(parse_size(NULL, "64k"), 65536);
}

Test(frame, percentiles_take_the_nearest_rank)
{
    double samples[200];

    for (int i = 0; i < 200; i++)
        samples[i] = 200 - i;
    cr_assert_eq(percentile(samples, 200, 50), 100);
    cr_assert_eq(percentile(samples, 200, 99), 198);
    cr_assert_eq(percentile(samples, 1, 99), 1);
}

Test(frame, any_wrong_byte_shows, .init = cr_redirect_stderr)
{
    unsigned char good[77], spoilt[sizeof good];

    pattern_fill(good, sizeof good, 7);
    pattern_spoil(spoilt, sizeof spoilt, 7);
    cr_assert(pattern_verify(good, sizeof good, 7));
    cr_assert_not(pattern_verify(good, sizeof good, 8));
    cr_assert_not(pattern_verify(good + 8, sizeof good - 8, 7));
    for (size_t i = 0; i < sizeof good; i++) {
        unsigned char mixed[sizeof good];

        memcpy(mixed, good, sizeof good);
        mixed[i] = spoilt[i];
        cr_assert_not(pattern_verify(mixed, sizeof mixed, 7), "byte %zu", i);
    }
}

Test(frame, a_wrong_byte_shows_at_the_end_of_a_large_buffer, .init = cr_redirect_stderr)
{
    const size_t bytes = (4 << 20) + 3;
    unsigned char *memory = must_alloc(bytes, 1);

    pattern_fill(memory, bytes, 1);
    cr_assert(pattern_verify(memory, bytes, 1));
    memory[bytes - 1] ^= 1;
    cr_assert_not(pattern_verify(memory, bytes, 1));
    free(memory);
}

static int print_sample(enum format format)
{
    static const struct column columns[] = {
        {.key = "name", .heading = "name"},
        {.key = "unused", .heading = "unused"},
        {.key = "engines", .heading = "engines"},
        COLUMN_BYTES,
        COLUMN_VERIFIED,
        {0},
    };
    struct report report = report_begin(format, columns, "Title");

    report_row(&report, "{ss s[ii] si sb}", "name", "a \"b\", c", "engines", 2, 14, "bytes", 2048,
               "verified", true);
    report_row(&report, "{ss sb}", "name", "d", "verified", false);
    return report_end(&report);
}

Test(frame, a_table_is_aligned, .init = cr_redirect_stdout)
{
    cr_assert_eq(print_sample(FORMAT_TABLE), EXIT_BAD_DATA);
    cr_assert_stdout_eq_str("Title\n\n"
                            "name      engines  size  verified\n"
                            "a \"b\", c     2,14    2K       yes\n"
                            "d               -     -        NO\n");
}

Test(frame, text_stays_text_in_csv, .init = cr_redirect_stdout)
{
    cr_assert_eq(print_sample(FORMAT_CSV), EXIT_BAD_DATA);
    cr_assert_stdout_eq_str("name,unused,engines,bytes,verified,simulated,modelled\n"
                            "\"a \"\"b\"\", c\",,2 14,2048,true,false,\n"
                            "d,,,,false,false,\n");
}

#ifdef __x86_64__

static void do_nothing(void *state)
{
    (void)state;
}

/* 100 + 3 + 2 instructions, one of them repeated and one a system call (getpid). */
static void run_known_code(void *buffer)
{
    __asm__ volatile(".rept 100; nop; .endr;"
                     "mov $64, %%ecx; xor %%eax, %%eax; rep stosb;"
                     "mov $39, %%eax; syscall"
                     : "+D"(buffer)
                     :
                     : "rax", "rcx", "r11", "memory");
}

static void allocate_twice(void *state)
{
    void *volatile first = malloc(1), *volatile second = calloc(1, 1);

    (void)state;
    free(first);
    free(second);
}

Test(frame, single_steps_count_exactly)
{
    struct trace trace;
    char buffer[64];

    if (!trace_call(do_nothing, NULL, 1000, &trace))
        cr_skip_test("nothing is counted under a sanitizer");
    cr_assert_eq(trace.instructions, 0);

    cr_assert(trace_call(run_known_code, buffer, 1000, &trace));
#ifdef __OPTIMIZE__
    cr_assert_eq(trace.instructions, 105);
#endif
    cr_assert_eq(trace.system_calls, 1);
    cr_assert_eq(trace.allocations, 0);
    cr_assert_not(trace_call(run_known_code, buffer, 50, &trace));

    allocate_twice(NULL);
    cr_assert(trace_call(allocate_twice, NULL, 10000, &trace));
    cr_assert_eq(trace.allocations, 2);
}

#endif
