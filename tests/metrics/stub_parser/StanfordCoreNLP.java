package edu.stanford.nlp.pipeline;

import edu.stanford.nlp.ling.CoreAnnotations.SentencesAnnotation;
import edu.stanford.nlp.ling.CoreAnnotations.TextAnnotation;
import edu.stanford.nlp.ling.IndexedWord;
import edu.stanford.nlp.semgraph.SemanticGraph;
import edu.stanford.nlp.semgraph.SemanticGraphCoreAnnotations.CollapsedCCProcessedDependenciesAnnotation;
import edu.stanford.nlp.util.CoreMap;
import java.io.FileWriter;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Properties;

/** A stub parser that tags every word as a noun, and appends each sentence to $PARSE_LOG_PATH. */
public class StanfordCoreNLP {
    public StanfordCoreNLP(Properties properties) {}

    public void annotate(Iterable<Annotation> captions) throws IOException {
        try (FileWriter log = new FileWriter(System.getenv("PARSE_LOG_PATH"), true)) {
            for (Annotation caption : captions) {
                String text = caption.get(TextAnnotation.class);
                log.write(text + "\n");
                List<CoreMap> sentences = new ArrayList<>();
                for (String word : text.split(" ")) {
                    if (!word.isEmpty()) sentences.add(createNounSentence(word));
                }
                caption.set(SentencesAnnotation.class, sentences);
            }
        }
    }

    private static CoreMap createNounSentence(String text) {
        IndexedWord word = new IndexedWord("", 0, 1);
        word.setWord(text);
        word.setValue(text);
        word.setLemma(text);
        word.setTag("NN");
        SemanticGraph graph = new SemanticGraph();
        graph.addRoot(word);
        CoreMap sentence = new Annotation(text);
        sentence.set(CollapsedCCProcessedDependenciesAnnotation.class, graph);
        return sentence;
    }
}
