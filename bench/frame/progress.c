#include "frame/progress.h"

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define WIPE_LINE "\r\033[K"

static size_t started, total;
static bool showing;

void progress_begin(size_t steps)
{
    started = 0;
    total = steps;
}

void progress_step(const char *format, ...)
{
    char step[64];
    va_list arguments;

    if (!isatty(STDERR_FILENO))
        return;
    va_start(arguments, format);
    vsnprintf(step, sizeof step, format, arguments);
    va_end(arguments);
    fprintf(stderr, WIPE_LINE "[%zu/%zu] %s", ++started, total, step);
    showing = true;
}

void progress_end(void)
{
    if (showing)
        fputs(WIPE_LINE, stderr);
    showing = false;
}
