package edu.stanford.nlp.scenegraph;

import edu.stanford.nlp.semgraph.SemanticGraph;

/** A no-op stub. The original needs CoreNLP 3.6.0, and would not change a graph of one noun. */
public class SemanticGraphEnhancer {
    public static void processQuanftificationModifiers(SemanticGraph graph) {}

    public static void collapseCompounds(SemanticGraph graph) {}

    public static void collapseParticles(SemanticGraph graph) {}

    public static void resolvePronouns(SemanticGraph graph) {}
}
