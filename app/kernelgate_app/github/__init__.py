"""The GitHub App. A webhook only wakes a pull request; a loop then brings it in line with what GitHub says now."""
