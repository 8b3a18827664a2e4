/*
 * An XML file as a tree, parsed by expat. hwloc's own importer is not used: it gives no line
 * numbers, may abort on a damaged file, and breaks beside the libxml2 that HIP loads.
 */
#ifndef ANVIL_TOPOLOGY_XML_H
#define ANVIL_TOPOLOGY_XML_H

#include "base/error.h"
#include "topology/arena.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_XML_DEPTH = 128,
    MAX_XML_ELEMENTS = 500000,
};

struct xml_element {
    const char *path; /* of its file */
    unsigned line;
    const char *name;
    const char *attributes; /* names and values in turn, each terminated, then an empty name */
    const char *text;       /* of an element with no children */
    struct xml_element *parent, *first_child, *last_child, *next_sibling;
};

#define xml_for_each_child(child, element)                                                         \
    for (const struct xml_element *(child) = (element)->first_child; (child);                      \
         (child) = (child)->next_sibling)

/*
 * The tree lives in the arena, and points to `path`. No file is ever opened. The text, which may be
 * changed, is the whole file's: fed in pieces, expat takes quadratic time over a long token.
 */
int xml_parse(const char *path, char *text, size_t bytes, struct arena *arena,
              const struct xml_element **root);

bool xml_is(const struct xml_element *element, const char *name);

/* The first child of that name, or NULL. */
const struct xml_element *xml_child(const struct xml_element *element, const char *name);

/* "" for one that is missing. */
const char *xml_attribute(const struct xml_element *element, const char *name);

/* An attribute that is missing or empty leaves *value as it is. */
int xml_number(const struct xml_element *element, const char *name, uint64_t limit,
               uint64_t *value);

/* Here it is an error. */
int xml_pci_address(const struct xml_element *element, const char *name, uint64_t *address);

/* Says what the attribute should have been. */
int xml_bad_attribute(const struct xml_element *element, const char *name, const char *expected);

/* Puts the element's file and line before the error of a call that knows neither. */
int xml_locate(const struct xml_element *element, int rc);

#endif
