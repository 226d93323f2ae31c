"""`python -m tests.verdicts.accept` writes what finishd says now into labels.jsonl.

It never changes a right answer.
"""

from tests.verdicts.labels import analysed_anew, read_labels, write_labels


def main():
    before = read_labels()
    after = [analysed_anew(label) for label in before]
    write_labels(after)
    for old, new in zip(before, after, strict=True):
        if worse := [field for field in new.known_miss if field not in old.known_miss]:
            print(f"{new.file}: NOW WRONG in {', '.join(worse)}")
        elif old != new:
            print(f"{new.file}: {'changed' if old.known_miss == new.known_miss else 'better'}")
    print(f"Known misses: {sum(bool(label.known_miss) for label in after)} of {len(after)} logs.")


if __name__ == "__main__":
    main()
