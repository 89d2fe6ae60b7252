#include "files.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void visit_entries(const char *folder, const char *pattern, Visit visit, void *context) {
  DIR *entries = opendir(*folder ? folder : "/");
  if (!entries) return;
  for (struct dirent *entry; (entry = readdir(entries));) {
    if (is(entry->d_name, ".") || is(entry->d_name, "..") || fnmatch(pattern, entry->d_name, 0)) continue;
    Text path = {0};
    text_print(&path, "%s/%s", folder, entry->d_name);
    visit(path.bytes, context);
    text_free(&path);
  }
  closedir(entries);
}

// What is left of a pattern, from its next slash.
typedef struct {
  const char *rest;
  Visit visit;
  void *context;
} Search;

static void search_in(const char *folder, void *context) {
  Search search = *(Search *)context;
  if (!*search.rest) {
    search.visit(folder, search.context);
    return;
  }
  Text name = {0}, path = {0};
  text_add(&name, search.rest + 1, strcspn(search.rest + 1, "/"));
  search.rest += 1 + name.size;
  if (name.bytes[strcspn(name.bytes, "*?[")]) {
    visit_entries(folder, name.bytes, search_in, &search);
  } else {
    // Android lets a shell enter some folders that it may not list.
    text_print(&path, "%s/%s", folder, name.bytes);
    search_in(path.bytes, &search);
  }
  text_free(&name);
  text_free(&path);
}

void visit_matches(const char *pattern, Visit visit, void *context) {
  search_in("", &(Search){pattern, visit, context});
}

void make_parents(const char *path) {
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    Text parent = {0};
    text_add(&parent, path, slash - path);
    mkdir(parent.bytes, 0700);
    text_free(&parent);
  }
}

static void remove_entry(const char *path, void *context) {
  struct stat facts;
  if (lstat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
    visit_entries(path, "*", remove_entry, context);
    rmdir(path);
  } else {
    unlink(path);
  }
}

void remove_tree(const char *path) { remove_entry(path, NULL); }
