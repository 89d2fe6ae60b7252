// Walk, make and remove folders.
#pragma once

#include "base.h"

typedef void (*Visit)(const char *path, void *context);

// Visit each entry of a folder whose name matches a shell's pattern.
void visit_entries(const char *folder, const char *pattern, Visit visit, void *context);
// Visit each path that matches a pattern from the root. A `*` stays within one name.
void visit_matches(const char *pattern, Visit visit, void *context);
// Make the folders that a path lies in.
void make_parents(const char *path);
// Remove a file, or a folder with all that it holds. No link is followed.
void remove_tree(const char *path);
