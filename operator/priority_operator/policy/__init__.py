"""The custom resources, and the rules on classes and pods that follow from them. No I/O."""
